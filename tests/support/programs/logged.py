"""Small trainings that log as their frameworks do, crash once after a save, and resume.

Each also appends what it logs to a file of JSON lines, as [name, step, value], for the test to compare with.
"""

import json
import os
import sys
from pathlib import Path

kind, truth = sys.argv[1:3]
IS_FIRST = os.environ["MUSTER_ATTEMPT"] == "0"


def note(step, values):
    with open(truth, "a") as file:
        file.writelines(json.dumps([name, step, float(value)]) + "\n" for name, value in values.items())


def trainer():
    import torch
    import transformers

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels + torch.rand(1)).square().mean()}

    class Witness(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            if state.is_world_process_zero:
                note(state.epoch, {name: logs[name] for name in ["loss", "eval_loss"] if name in logs})

        def on_step_begin(self, args, state, control, **_):
            if IS_FIRST and state.epoch >= 1.75:
                os._exit(1)

    rows = [{"x": torch.randn(2), "labels": torch.ones(1)} for _ in range(64)]
    settings = transformers.TrainingArguments(
        "saved",
        num_train_epochs=3,
        logging_steps=1,
        eval_strategy="epoch",
        save_strategy="epoch",
        use_cpu=True,
    )
    run = transformers.Trainer(
        Model(2, 1), settings, train_dataset=rows, eval_dataset=rows, callbacks=[Witness]
    )
    run.train(resume_from_checkpoint=not IS_FIRST)


def lightning():
    import lightning.pytorch as pl
    import torch

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, index):
            if IS_FIRST and self.global_step == 7:
                self.logger.finalize("failed")
                os._exit(1)
            loss = (self.layer(batch[0]) + torch.rand(1)).square().mean()
            self.log("train_loss", loss, prog_bar=True)
            note(self.global_step, {"train_loss": loss.detach()})
            return loss

        def validation_step(self, batch, index):
            loss = self.layer(batch[0]).square().mean()
            self.log("val_loss", loss, prog_bar=True)
            if not self.trainer.sanity_checking:
                note(self.global_step - 1, {"val_loss": loss})

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    rows = torch.utils.data.TensorDataset(torch.randn(8, 2))
    bar = pl.callbacks.RichProgressBar() if "rich" in sys.argv else pl.callbacks.TQDMProgressBar()
    logger = pl.loggers.CSVLogger("logs") if "csv" in sys.argv else True
    saver = pl.callbacks.ModelCheckpoint("saved", save_last=True)
    run = pl.Trainer(max_epochs=3, callbacks=[bar, saver], logger=logger, log_every_n_steps=1)
    loaders = [torch.utils.data.DataLoader(rows, size) for size in (2, 8)]
    run.fit(Model(), *loaders, ckpt_path=None if IS_FIRST else "saved/last.ckpt")


def keras_fit():
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    import numpy

    class Witness(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            note(epoch + 1, logs)

        def on_epoch_begin(self, epoch, logs):
            if IS_FIRST and epoch == 3:
                sys.exit(1)

    x = numpy.random.default_rng().random((96, 4))
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    if not IS_FIRST:
        model.load_weights("2.weights.h5")
    callbacks = [keras.callbacks.ModelCheckpoint("{epoch}.weights.h5", save_weights_only=True), Witness()]
    options = {"initial_epoch": 0 if IS_FIRST else 2, "verbose": int(sys.argv[3])}
    model.fit(x, (x.sum(1) > 2) * 1, epochs=5, validation_split=0.3, callbacks=callbacks, **options)


Path(truth).touch()
{"trainer": trainer, "lightning": lightning, "keras": keras_fit}[kind]()
