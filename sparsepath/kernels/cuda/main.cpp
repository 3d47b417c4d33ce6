// Loads the arrays beside this file, checks the kernel of kernel.cu, and times it.
//
//     nvcc -O2 -std=c++17 -arch=$architecture kernel.cu main.cpp -o spmv && ./spmv [FOLDER]

#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

extern "C" void spmv();  // Only its address is used.

typedef $real real;
constexpr size_t ROWS = $rows, COLUMNS = $columns, ROW_REALS = $row_reals;
constexpr size_t PARTIALS = $partials, SPLIT_ROWS = $split_rows;
constexpr double FLOPS = $flops;
constexpr int REPEATS = 100;

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(2);
}

template <typename T>
static std::vector<T> load(const std::string& folder, const char* name, size_t count) {
  const std::string path = folder + "/" + name + ".bin";
  std::vector<T> data(count);
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (!file || std::fread(data.data(), sizeof(T), count, file) != count) {
    std::fprintf(stderr, "cannot read %s\n", path.c_str());
    std::exit(2);
  }
  std::fclose(file);
  return data;
}

template <typename T>
static void* upload(const std::vector<T>& data) {
  void* device;
  check(cudaMalloc(&device, (data.size() + 1) * sizeof(T)));
  check(cudaMemcpy(device, data.data(), data.size() * sizeof(T), cudaMemcpyHostToDevice));
  return device;
}

int main(int argc, char** argv) {
  const std::string folder = argc > 1 ? argv[1] : ".";
  std::vector<real> result(ROWS * ROW_REALS, NAN);
  void* x = upload(load<real>(folder, "x", COLUMNS * ROW_REALS));
  void* y = upload(result);
  void* partials = upload(std::vector<real>(PARTIALS * ROW_REALS));
  void* arrivals = upload(std::vector<unsigned>(SPLIT_ROWS));
  std::vector<void*> arrays = {
$arrays
  };
  double one = 1, zero = 0;
  std::vector<void*> arguments = {&x, &y, &one, &zero, &zero, &zero, &partials, &arrivals};
  for (void*& array : arrays) arguments.push_back(&array);
  auto launch = [&] {
    check(cudaLaunchKernel((const void*)spmv, dim3($blocks), dim3($threads), arguments.data(), 0, 0));
  };

  launch();
  check(cudaMemcpy(result.data(), y, result.size() * sizeof(real), cudaMemcpyDeviceToHost));
  const auto expected = load<double>(folder, "expected", ROWS * ROW_REALS);
  const auto allowed = load<double>(folder, "allowed", ROWS);  // not finite where unchecked
  for (size_t at = 0; at < result.size(); ++at) {
    const double bound = allowed[at / ROW_REALS];
    if (std::isfinite(bound) && !(std::fabs(result[at] - expected[at]) <= bound)) {
      std::printf("WRONG: row %zu is %.17g, not %.17g\n", at / ROW_REALS, result[at], expected[at]);
      return 1;
    }
  }

  cudaEvent_t start, stop;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  check(cudaEventRecord(start));
  for (int repeat = 0; repeat < REPEATS; ++repeat) launch();
  check(cudaEventRecord(stop));
  check(cudaEventSynchronize(stop));
  float milliseconds;
  check(cudaEventElapsedTime(&milliseconds, start, stop));
  const double seconds = milliseconds / 1e3 / REPEATS;
  std::printf("correct: %.2f us a product, %.1f GFLOP/s\n", seconds * 1e6, FLOPS / seconds / 1e9);
}
