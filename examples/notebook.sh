#!/bin/sh
# JupyterLab and TensorBoard in one job:
#
#   job=$(muster submit --gpus 1 examples/notebook.sh)
#   muster wait --until running $job
#   muster forward $job 8888:jupyter 6006:tensorboard &
#   muster logs -f $job    # has the token for http://127.0.0.1:8888
#
#MUSTER --name notebook --port jupyter --port tensorboard --cpus 2 --time 8h
set -e

# Other users of the node can reach both ports. Jupyter asks for this token; TensorBoard asks for nothing.
JUPYTER_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(24))')
export JUPYTER_TOKEN
echo "token=$JUPYTER_TOKEN"

tensorboard --logdir "$MUSTER_OUTPUT_DIR" --host 127.0.0.1 --port "$MUSTER_PORT_TENSORBOARD" --load_fast=false &
exec jupyter lab --no-browser --allow-root --ip 127.0.0.1 --port "$MUSTER_PORT_JUPYTER" --port-retries 0
