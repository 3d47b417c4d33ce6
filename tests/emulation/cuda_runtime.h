// As much of the CUDA runtime as an exported host program uses.
#pragma once
#include <cstdlib>
#include <cstring>

extern "C" bool launch(unsigned blocks, unsigned threads, void** arguments);

typedef int cudaError_t, cudaEvent_t;
typedef unsigned dim3;
enum { cudaSuccess, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };

inline const char* cudaGetErrorString(int) { return "threads diverged"; }
inline int cudaMalloc(void** memory, size_t size) { return !(*memory = std::malloc(size)); }
inline int cudaMemcpy(void* to, const void* from, size_t size, int) { return !std::memcpy(to, from, size); }
inline int cudaLaunchKernel(const void*, dim3 blocks, dim3 threads, void** arguments, int, int) { return !launch(blocks, threads, arguments); }
inline int cudaEventCreate(int*) { return 0; }
inline int cudaEventRecord(int) { return 0; }
inline int cudaEventSynchronize(int) { return 0; }
inline int cudaEventElapsedTime(float* milliseconds, int, int) { return !(*milliseconds = 1); }
