"""Fits a line on all processes' shards."""

import os

import jax
import jax.numpy as jnp

jax.distributed.initialize(
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]), process_id=int(os.environ["JAX_PROCESS_ID"])
)
# Alone, each would find its own slope: 2 or 4.
x = jnp.linspace(-1, 1, 64)[None]
y = (2 + 2 * jax.process_index()) * x
gradient = jax.pmap(
    lambda w, x, y: jax.lax.pmean(jax.grad(lambda w: ((w * x - y) ** 2).mean())(w), "all"), "all"
)
slope = jnp.zeros(1)
for _ in range(50):
    slope = slope - 0.5 * jax.device_get(gradient(slope, x, y))
print(f"world={jax.process_count()} slope={slope[0]:.2f}")
