#!/bin/sh
#MUSTER --name hello --nodes 2
#MUSTER --time 5m

echo "rank $RANK of $WORLD_SIZE runs on $MUSTER_NODE, and rank 0 is at $MASTER_ADDR:$MASTER_PORT"
