// Built into every program under a sanitizer, as daemons and supervisors start with an empty environment.

// RocksDB and protobuf come as archives without instrumentation, so their atomics look like races.
extern "C" const char* __tsan_default_suppressions() {
  return "race:rocksdb::\ndeadlock:rocksdb::\nmutex:rocksdb::\nrace:google::protobuf::Descriptor\n";
}

extern "C" const char* __tsan_default_options() { return "halt_on_error=1"; }
