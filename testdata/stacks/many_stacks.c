// Makes BLOCKS one-byte blocks, from deep stacks that part near their roots and so share few frames.
#include <cuda_runtime_api.h>

enum { DEPTH = 400 };

static int descend(unsigned path, int depth) {
    void *block;
    if (depth == DEPTH) return cudaMalloc(&block, 1);
    if (path & 1) return descend(path / 2, depth + 1);
    return 2 * descend(path / 2, depth + 1);
}

int main(void) {
    for (unsigned path = 0; path < BLOCKS; path++) {
        if (descend(path, 0)) return 1;
    }
    return 0;
}
