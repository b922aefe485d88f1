#include "binding.h"
#include "forward_cpu.h"

void bind_native(nb::module_& module) { REPEATABLE_KERNEL(native_forward); }
