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
# The codes are those of CUDA's driver and runtime, and the words those of cudaGetErrorString and hipGetErrorString.
- name: pinned-memory
  pattern: 'Failed to CUDA host alloc'
  fault: memory
  advice: NCCL could not pin memory of the host. Raise --mem; `muster doctor` checks the limit on locked memory.
- name: cuda-out-of-memory
  pattern: '(?i)(CUDA|HIP) (error: |failure (2 )?.)?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|HSA_STATUS_ERROR_OUT_OF_RESOURCES|_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED|Failed to CUDA (m|c)alloc|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor|OutOfMemoryError: Out of memory allocating'
  fault: memory
  advice: The GPU's memory is full. Lower the batch size, checkpoint activations, or ask for a larger GPU.
- name: gpu-error
  pattern: '(?i)uncorrectable (ECC|NVLink) error|(CUDA_ERROR_|cudaError|hipError)(ECC|NVLINK)_?(UN|Not)CORRECTABLE|Invalid access of peer GPU memory over nvlink|CUDA_ERROR_CONTAINED|cudaErrorContained|fallen off the bus|GPU is lost|GPU requires reset|HW Exception by GPU'
  fault: gpu
  advice: Run it again. An administrator should look at `muster gpus` and the node's kernel log.
- name: gpu-busy
  pattern: '(?i)(CUDA-capable|ROCm-capable) device.* busy or unavailable|CUDA_ERROR_DEVICE_UNAVAILABLE|cudaErrorDevicesUnavailable'
  fault: gpu
  advice: The GPU needs a reset, or is in exclusive mode and has a process already. See `muster gpus`.
- name: gpu-fabric
  pattern: '(?i)system not yet initialized|Error 802\b|CUDA_ERROR_SYSTEM_NOT_READY|cudaErrorSystemNotReady|Failed to bind NVLink SHARP|P2P is disabled between NVLINK connected GPUs|MNNVL \(cliqueSize \d+\) is available but not working'
  fault: gpu
  advice: The node's NVLink fabric does not work. An administrator should look at Fabric Manager and, between nodes, at IMEX.
- name: gpu-driver
  pattern: '(?i)Driver/library version mismatch|unsupported display driver / cuda driver combination|forward compatibility was attempted|Error 80[34]\b|CUDA_ERROR_(SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED_ON_DEVICE|DEVICE_NOT_LICENSED)|cudaError(SystemDriverMismatch|CompatNotSupportedOnDevice)|CUDA unknown error - this may be due|cuInit.*CUDA_ERROR_UNKNOWN|CUDA driver initialization failed|valid Grid license|MPS (client failed to connect|server is not ready)'
  fault: gpu
  advice: CUDA does not start on that node, as after an upgrade of its driver. An administrator should reboot it.
- name: old-driver
  pattern: '(?i)NVIDIA driver on your system is too old|CUDA driver version is insufficient|cudaErrorInsufficientDriver|not supported in the installed CUDA driver|PTX was compiled with an unsupported toolchain'
  fault: gpu
  advice: The program needs a newer driver than that node has. Use a build for an older CUDA, or have the driver upgraded.
- name: wrong-build
  pattern: '(?i)no kernel image is available|CUDA_ERROR_NO_BINARY_FOR_GPU|hipErrorNoBinaryForGpu|invalid device function|device kernel image is invalid|Found no NVIDIA driver on your system|not compiled with CUDA enabled|CUDA driver is a stub library'
  fault: code
  advice: The program was not built for this GPU. Install a build that is, or name a model or make, as in --gpus nvidia:1.
- name: no-gpu
  pattern: '(?i)No (CUDA|HIP) GPUs are available|no (CUDA|ROCm)-capable device is detected|CUDA_ERROR_NO_DEVICE|(cuda|hip)ErrorNoDevice|ProcessGroupNCCL is only supported with GPUs'
  fault: gpu
  advice: It could not open its GPUs. Check that it leaves CUDA_VISIBLE_DEVICES alone, and see `muster gpus`.
- name: wrong-gpu
  pattern: '(?i)invalid device ordinal|CUDA_ERROR_INVALID_DEVICE\b|(cuda|hip)ErrorInvalidDevice\b|Duplicate GPU detected|Multiple Ranks are using the same GPU'
  fault: code
  advice: Each rank needs a GPU of its own. Choose it by LOCAL_RANK, and start no more ranks than --gpus gives.
- name: kernel-error
  pattern: '(?i)device-side assert triggered|illegal (memory access|instruction) was encountered|misaligned address|hardware stack error|invalid program counter|too many resources requested for launch|invalid configuration argument|CUDA_ERROR_(ASSERT|ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS)|Memory access fault by GPU|HSA_STATUS_ERROR_(EXCEPTION|MEMORY_APERTURE_VIOLATION)'
  fault: code
  advice: A kernel has failed, often for an index that is out of range. With --env CUDA_LAUNCH_BLOCKING=1 the traceback shows which.
- name: rdma-memory
  pattern: 'Call to ibv_(reg_mr|reg_dmabuf_mr|create_cq|create_qp)\w* failed'
  fault: network
  advice: RDMA could not lock memory. `muster doctor` checks the node's memlock limit; GPU memory also needs nvidia-peermem or DMA-BUF.
- name: rdma-setup
  pattern: 'Call to ibv_\w+ failed|NET/IB : (Attempted to connect incompatible|Remote \S+ device is incompatible|Unable to open device)'
  fault: network
  advice: RDMA could not connect. An administrator should check NCCL_IB_HCA and NCCL_IB_GID_INDEX; `muster node test` tries each link.
- name: rdma-link
  pattern: 'NET/IB\S* ?: Got completion from peer (?P<peer>[^\s<]*)|NET/IB : \S+ async fatal event|NET/OFI .*completed with error'
  fault: network
  advice: A link of the RDMA network has failed. Run it again; `muster node test` tries each link.
- name: network-interface
  pattern: 'no socket interface found|NET/Socket : (no interface found|No usable listening interface)|Unable to find address for: '
  fault: network
  advice: That node has no such interface. Check NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, or leave both to Muster.
- name: shared-memory
  pattern: '(?i)insufficient shared memory|out of shared memory|unable to (write to file </torch_|allocate shared memory)|/dev/shm.*No space left|Error while creating shared memory segment'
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
- name: read-only
  pattern: '\[Errno 30\] Read-only file system'
  fault: code
  advice: It wrote to a read-only place, such as its --data. Have it write elsewhere, or copy the data to $TMPDIR first.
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
  pattern: 'op\.preamble\.length <= op\.nbytes|Detected mismatch between collectives|the workers disagree: rank|[Mm]essage truncated : receiv'
  fault: code
  advice: The ranks passed tensors of different sizes. TORCH_DISTRIBUTED_DEBUG=DETAIL shows them.
- name: collective-timeout
  pattern: 'Watchdog caught collective operation timeout|Timed out waiting \d+ms for (recv|send)|Timed out after \d+ seconds waiting for clients|no word from ranks? \d|DistStoreError|wait timeout after \d+ms|retrieving ncclUniqueId from|[Rr]eceived a dump signal|flight recorder dump signal|watchdog got stuck|WorkNCCL::checkTimeout|RendezvousTimeoutError|client socket has timed out|failed to pass monitoredBarrier'
  fault: network
  follows: true
  advice: A peer did not answer in time. With a shorter --hang-timeout, Muster names it; `muster doctor` tests the links.
- name: peer-gone
  pattern: 'Connection (closed|reset) by peer|ncclRemoteError|remote process exited or there was a network error|DistNetworkError|Failed to recv, got 0 bytes|Gloo connectFullMesh failed|NCCL communicator was aborted|RendezvousConnectionError|RendezvousClosedError|Connection closed by remote peer|[Ss]ocket\w*Connect\w*: [Cc]onnect to \S+ (failed|returned)|the reducer at \S+ (has gone|says: rank \d+ has gone)'
  fault: network
  follows: true
  advice: A peer went away. `muster logs` has all ranks; `muster doctor` tests the links.
