// Binds the `native` runtime's forward pass. It is apart from vector_module.cpp because that file
// lets the compiler fuse multiplications with additions, which would change this kernel's bits.
#include "binding.h"
#include "forward_cpu.h"

void bind_native(nb::module_& module) { REPEATABLE_KERNEL(native_forward); }
