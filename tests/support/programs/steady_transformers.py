"""Hugging Face's Trainer with many short steps. It keeps its two newest checkpoints in out/."""

import os

import torch
from steady import ARGS, make_network, make_samples, report_step, report_weights, slow_loss
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = make_network()

    def forward(self, inputs, labels):
        return {"loss": slow_loss(self.network, inputs, labels)}


class Progress(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        report_step(state.global_step)


arguments = TrainingArguments(
    output_dir="out",
    max_steps=ARGS.steps,
    save_steps=ARGS.save_every,
    save_total_limit=2,
    per_device_train_batch_size=8,
    use_cpu=True,
    ddp_backend="gloo",
    report_to="none",
    disable_tqdm=True,
)
samples = zip(*make_samples(32 * ARGS.save_every * 4, seed=0), strict=True)
trainer = Trainer(
    model=Regression(),
    args=arguments,
    train_dataset=[{"inputs": inputs, "labels": labels} for inputs, labels in samples],
    callbacks=[Progress()],
)
trainer.train(resume_from_checkpoint=get_last_checkpoint("out") if os.path.isdir("out") else None)
report_weights(trainer.model)
