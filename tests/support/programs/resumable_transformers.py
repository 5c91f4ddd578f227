"""Hugging Face's Trainer, which keeps its two newest checkpoints and the final model in out/."""

import os

import torch
from resumable import ARGS, make_network, make_samples, report, slow_loss
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = make_network()

    def forward(self, inputs, labels):
        return {"loss": slow_loss(self.network, inputs, labels)}


class Progress(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        report("starts from step", state.global_step)

    def on_step_end(self, args, state, control, **_):
        report("begins checkpoint", state.global_step)

    def on_save(self, args, state, control, **_):
        report("finished checkpoint", state.global_step)


arguments = TrainingArguments(
    output_dir="out",
    max_steps=ARGS.steps,
    save_steps=1,
    save_total_limit=2,
    per_device_train_batch_size=8,
    use_cpu=True,
    ddp_backend="gloo",
    report_to="none",
    disable_tqdm=True,
)
samples = zip(*make_samples(16 * ARGS.steps, seed=0), strict=True)
trainer = Trainer(
    model=Regression(),
    args=arguments,
    train_dataset=[{"inputs": inputs, "labels": labels} for inputs, labels in samples],
    callbacks=[Progress()],
)
trainer.train(resume_from_checkpoint=get_last_checkpoint("out") if os.path.isdir("out") else None)
trainer.save_model()
