"""The C++ and CUDA kernels in csrc/, and the Python that launches them on either device."""
