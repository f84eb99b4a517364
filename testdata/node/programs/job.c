// A job that does as it is told, by its arguments and then by the lines of its input. It answers each order
// with one line.
//
//   take MIB    keeps a block; "ok" or "refused"
//   need MIB    the same, but exits with 1 if it is refused
//   churn N     allocates and frees N times
//   leak MIB    runs steps that each keep a block, and exits with 1 when one is refused
//   steps N     runs steps that keep nothing
//   size 0      the card's size in MiB, as the job sees it
//   exit CODE
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *need(size_t mib) {
    void *block;
    if (cudaMalloc(&block, mib << 20) != cudaSuccess) exit(1);
    return block;
}

static void step(size_t leaked_mib) {
    void *input, *output, *kept;
    if (cudaMalloc(&input, 4 << 20) != cudaSuccess) exit(1);
    if (cudaMalloc(&output, 2 << 20) != cudaSuccess) exit(1);
    if (leaked_mib && cudaMalloc(&kept, leaked_mib << 20) != cudaSuccess) exit(1); // the leak
    cudaFree(output);
    cudaFree(input);
}

static void obey(const char *order) {
    size_t length = strcspn(order, " ");
    size_t n = strtoul(order + length, NULL, 10);
    size_t free_bytes, total_bytes;
    void *block;
    if (!strncmp(order, "take", length)) {
        puts(cudaMalloc(&block, n << 20) == cudaSuccess ? "ok" : "refused");
    } else if (!strncmp(order, "size", length)) {
        printf("%zu\n", cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess ? total_bytes >> 20 : 0);
    } else if (!strncmp(order, "exit", length)) {
        exit((int)n);
    } else {
        if (!strncmp(order, "need", length)) need(n);
        for (size_t i = 0; i < n && !strncmp(order, "churn", length); i++)
            cudaFree(need(1));
        for (size_t i = 0; !strncmp(order, "leak", length) || (i < n && !strncmp(order, "steps", length));
             i++)
            step(order[0] == 'l' ? n : 0);
        puts("ok");
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        obey(argv[i]);
    for (char line[64]; fgets(line, sizeof line, stdin);)
        obey(line);
    return 0;
}
