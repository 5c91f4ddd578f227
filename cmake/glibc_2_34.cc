// Two functions that GCC's static libraries call, and that glibc has only from 2.35 and 2.36 on. With these
// in the programs, they run on glibc 2.34, as in RHEL 9.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#if __GLIBC_PREREQ(2, 36)
extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  if (getentropy(&value, sizeof(value)) != 0) std::abort();
  return value;
}
#endif

#if __GLIBC_PREREQ(2, 35) && !DLFO_STRUCT_HAS_EH_DBASE
// The unwinder asks which loaded object has the code at `address`, and reads only where its tables are.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int _dl_find_object(void* address, dl_find_object* result) noexcept {
  struct Search {
    uintptr_t address;
    uintptr_t tables;
  } search{reinterpret_cast<uintptr_t>(address), 0};
  const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    bool holds_it = false;
    wanted.tables = 0;
    for (int index = 0; index < object->dlpi_phnum; ++index) {
      const auto& segment = object->dlpi_phdr[index];
      const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_LOAD && wanted.address - start < segment.p_memsz) holds_it = true;
      if (segment.p_type == DLFO_EH_SEGMENT_TYPE) wanted.tables = start;
    }
    return holds_it ? 1 : 0;
  };
  if (dl_iterate_phdr(visit, &search) == 0) return -1;
  *result = {};
  result->dlfo_eh_frame = reinterpret_cast<void*>(search.tables);  // NOLINT(performance-no-int-to-ptr)
  return 0;
}
#endif
