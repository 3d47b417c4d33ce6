"""The CPU back end: LLVM IR through llvmlite, and a thread pool."""
