"""Lightning with last.ckpt and the two best checkpoints. It writes the best one's path to best.txt."""

import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from resumable import ARGS, make_network, make_samples, report, slow_loss

LAST = "checkpoints/last.ckpt"


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = make_network()

    def on_train_start(self):
        report("starts from step", self.global_step)

    def training_step(self, batch, _):
        loss = slow_loss(self.network, *batch)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self):
        # At this rate the loss falls in every epoch. Lightning would skip last.ckpt after a worse one.
        return torch.optim.Adam(self.parameters(), lr=1e-5)


class ReportedCheckpoint(ModelCheckpoint):
    def on_train_epoch_end(self, trainer, module):
        report("begins checkpoint", trainer.global_step)
        super().on_train_epoch_end(trainer, module)
        report("finished checkpoint", trainer.global_step)


checkpoints = ReportedCheckpoint(dirpath="checkpoints", monitor="loss", save_top_k=2, save_last=True)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=1,
    num_nodes=2,
    strategy="ddp",
    max_epochs=ARGS.steps,
    callbacks=[checkpoints],
    logger=lightning.pytorch.loggers.CSVLogger("logs", flush_logs_every_n_steps=1),
    log_every_n_steps=1,
    enable_progress_bar=False,
)
# An epoch is one step, since Lightning resumes exactly only between epochs.
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*make_samples(16, seed=0)), batch_size=8)
trainer.fit(Regression(), loader, ckpt_path=LAST if os.path.exists(LAST) else None)
if trainer.is_global_zero:
    print(f"the best model is {checkpoints.best_model_path}")
    Path("best.txt").write_text(checkpoints.best_model_path)
