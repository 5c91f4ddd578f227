"""Lightning on two nodes of two processes. The first run waits for a USR1, and the second resumes."""

import os
import time
from pathlib import Path

import lightning
import torch

RESTARTED = "SLURM_RESTART_COUNT" in os.environ


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def on_train_start(self):
        self.first_step = self.global_step

    def training_step(self, batch, _):
        if self.global_step > 10 and not RESTARTED:
            Path(f"training{self.global_rank}").touch()
            time.sleep(0.1)
        return (self.layer(batch) - 3 * batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.3)


torch.set_num_threads(1)
model = Line()
quiet = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, num_nodes=2, strategy="ddp", max_steps=200 if RESTARTED else 2000, **quiet
)
trainer.fit(model, torch.utils.data.DataLoader(torch.linspace(-1, 1, 64)[:, None], batch_size=8))
resumed, slope = model.first_step > 10, model.layer.weight.item()
print(f"rank {trainer.global_rank} of {trainer.world_size} {resumed=} {slope=:.2f}")
