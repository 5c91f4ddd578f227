# The first that matches counts. docs/diagnosis.md has the keys.
- name: launcher
  pattern: 'ChildFailedError|ProcessExitedException'
  fault: code
  follows: true
  advice: A worker of its launcher failed; the log above that has the cause.
- name: interrupted
  pattern: '^KeyboardInterrupt|SignalException: Process \d+ got signal'
  fault: code
  follows: true
  advice: It was interrupted by a signal.
- name: cuda-out-of-memory
  pattern: '(?i)CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor'
  fault: memory
  advice: The GPU's memory is full. Lower the batch size, checkpoint activations, or ask for a larger GPU.
- name: gpu-error
  pattern: '(?i)uncorrectable (ECC|NVLink) error|GPU has fallen off the bus|CUDA-capable device.* busy or unavailable|Driver/library version mismatch'
  fault: gpu
  advice: Run it again. An administrator should look at `muster gpus` and the node's kernel log.
- name: shared-memory
  pattern: '(?i)insufficient shared memory|out of shared memory|unable to (write to file </torch_|allocate shared memory)|/dev/shm.*No space left'
  fault: memory
  advice: /dev/shm is full. Use fewer data loader workers, or raise --mem.
- name: out-of-memory
  pattern: '^MemoryError|std::bad_alloc|DefaultCPUAllocator: (can.t allocate|not enough) memory|Unable to allocate .* for an array'
  fault: memory
  advice: Load less at a time, or raise --mem.
- name: full-disk
  pattern: 'No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing file'
  fault: storage
  advice: Free space where it writes, or keep fewer checkpoints.
- name: file-server
  pattern: 'Stale file handle|\[Errno 5\] Input/output error'
  fault: node
  advice: A disk or file server has failed. Run it again, and tell an administrator.
- name: missing-module
  pattern: 'No module named|error while loading shared libraries|cannot open shared object file'
  fault: code
  advice: Install it on that node, or submit with --requirements, --package or --image.
- name: port-in-use
  pattern: '(?i)address already in use|EADDRINUSE'
  fault: code
  advice: Use MASTER_PORT, or a port from --port, in place of a fixed one.
- name: missing-rank
  pattern: 'variable (RANK|WORLD_SIZE) expected|KeyError: .(LOCAL_)?RANK.|RANK(: (parameter not set|unbound variable)| is not set)'
  fault: code
  advice: A replica with several GPUs has no RANK of its own; add --procs gpu, or use torchrun.
- name: mismatched-collectives
  pattern: 'op\.preamble\.length <= op\.nbytes|Detected mismatch between collectives|the workers disagree: rank'
  fault: code
  advice: The ranks passed tensors of different sizes. TORCH_DISTRIBUTED_DEBUG=DETAIL shows them.
- name: collective-timeout
  pattern: 'Watchdog caught collective operation timeout|Timed out waiting \d+ms for (recv|send)|Timed out after \d+ seconds waiting for clients|no word from ranks? \d'
  fault: network
  follows: true
  advice: A peer did not answer in time. With a shorter --hang-timeout, Muster names it; `muster doctor` tests the links.
- name: peer-gone
  pattern: 'Connection (closed|reset) by peer|ncclRemoteError|remote process exited or there was a network error|DistNetworkError|Failed to recv, got 0 bytes|Gloo connectFullMesh failed|the reducer at \S+ (has gone|says: rank \d+ has gone)'
  fault: network
  follows: true
  advice: A peer went away. `muster logs` has all ranks; `muster doctor` tests the links.
