// Partitions a batch into chunks, runs them on threads, and adds their sums in an order that is independent of the
// thread count.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "kernel_table.h"

namespace pnpfast {

using Sums = std::array<double, kMaxSumCount>;

constexpr Index kChunkRows = 32;
constexpr Index kChunkLength = 1 << 12;          // short enough for float32 sums to be accurate
constexpr Index kMinParallelElements = 1 << 14;  // smaller jobs run on the calling thread

inline Index divide_rounding_up(Index dividend, Index divisor) { return (dividend + divisor - 1) / divisor; }

// Calls task(image, chunk, sums) for each of the `chunk_count` chunks of each image, and returns each image's sums.
// `element_count` is the size of the whole job.
template <class Task>
std::vector<Sums> for_each_chunk([[maybe_unused]] int thread_count, Index image_count, Index chunk_count,
                                 [[maybe_unused]] Index element_count, Task task) {
    std::vector<Sums> partials(image_count * chunk_count), totals(image_count);
#ifdef _OPENMP
#pragma omp parallel for schedule(static) num_threads(thread_count) if (element_count >= kMinParallelElements)
#endif
    for (Index i = 0; i < image_count * chunk_count; ++i) task(i / chunk_count, i % chunk_count, partials[i].data());
    for (Index i = 0; i < image_count * chunk_count; ++i)
        for (int k = 0; k < kMaxSumCount; ++k) totals[i / chunk_count][k] += partials[i][k];
    return totals;
}

// Calls task(image, volume, rows, sums) for chunks of kChunkRows rows, where volume = image·channel_count + channel.
template <class Task>
std::vector<Sums> for_each_row_range(int thread_count, Index image_count, Index channel_count, Shape shape, Task task) {
    const Index chunks_per_plane = divide_rounding_up(shape.height, kChunkRows);
    const auto run_chunk = [&](Index image, Index chunk, double* sums) {
        const Index plane = chunk / chunks_per_plane;
        const Index begin = chunk % chunks_per_plane * kChunkRows;
        const RowRange rows{plane % shape.depth, begin, std::min(begin + kChunkRows, shape.height)};
        task(image, image * channel_count + plane / shape.depth, rows, sums);
    };
    const Index chunk_count = channel_count * shape.depth * chunks_per_plane;
    const Index element_count = image_count * channel_count * shape.size();
    return for_each_chunk(thread_count, image_count, chunk_count, element_count, run_chunk);
}

// Calls task(image, offset, count, sums) for chunks of consecutive elements. `offset` is relative to the batch.
template <class Task>
std::vector<Sums> for_each_element_range(int thread_count, Index image_count, Index image_size, Task task) {
    const auto run_chunk = [&](Index image, Index chunk, double* sums) {
        const Index begin = chunk * kChunkLength;
        task(image, image * image_size + begin, std::min(kChunkLength, image_size - begin), sums);
    };
    const Index chunk_count = divide_rounding_up(image_size, kChunkLength);
    return for_each_chunk(thread_count, image_count, chunk_count, image_count * image_size, run_chunk);
}

// Returns `size` floats of thread-local memory, aligned to a cache line and valid until this thread's next call.
inline float* get_scratch(Index size) {
    thread_local std::vector<float> storage;
    storage.resize(std::max<std::size_t>(storage.size(), size + kMaxLanes));
    const std::uintptr_t padding_bytes = -reinterpret_cast<std::uintptr_t>(storage.data()) % 64;
    return storage.data() + padding_bytes / sizeof(float);
}

inline float* get_scratch_rows(Index width) { return get_scratch(kScratchRows * (width + kMaxLanes)); }

// Runs a convolution kernel on groups of kGroupSize items (tiles or blocks), each of which has `item_size` outputs.
template <class Layer>
void for_each_group(int thread_count, Index item_count, Index item_size, const Layer& layer,
                    void (*kernel)(const Layer&, Index first_item, Index count, float* scratch)) {
    const auto run_group = [&](Index, Index group, double*) {
        const Index first_item = group * kGroupSize;
        kernel(layer, first_item, std::min(kGroupSize, item_count - first_item), get_scratch(layer.scratch_size()));
    };
    for_each_chunk(thread_count, 1, divide_rounding_up(item_count, kGroupSize), item_count * item_size, run_group);
}

}  // namespace pnpfast
