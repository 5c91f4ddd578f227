"""Fits a line with TensorFlow's parameter servers. Only the chief ever ends."""

import argparse

import tensorflow as tf

parser = argparse.ArgumentParser()
for name, kind in [("learning_rate", float), ("epochs", int), ("batch_size", int)]:
    parser.add_argument(f"--{name}", type=kind)
args = parser.parse_args()
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type != "chief":
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id).join()

strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    slope = tf.Variable(0.0)


@tf.function
def step():
    x = tf.random.normal([args.batch_size])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(slope * x - 3 * x))
    slope.assign_sub(args.learning_rate * tape.gradient(loss, slope))
    return loss


for _ in range(args.epochs):
    losses = [coordinator.schedule(step) for _ in range(100)]
    coordinator.join()
    print(f"loss={losses[-1].fetch():.4f} on {slope.device}")
