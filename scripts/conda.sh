# shellcheck shell=bash
# Shared by the installers. They keep conda-forge environments outside the checkout, where every checkout
# can use them, and print the environment's folder.

dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/cudaguard-dev

die() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# install_once NAME STEP...: unless NAME is installed, runs each STEP with $prefix set to its folder.
# With CUDAGUARD_DEV_INSTALL=no it fails instead.
install_once() {
    prefix=$dev_cache/$1
    shift
    if [ ! -e "$prefix/.installed" ]; then
        [ "${CUDAGUARD_DEV_INSTALL:-}" != no ] || die "$prefix is not installed: run this script first"
        command -v micromamba >/dev/null ||
            die "micromamba is not on the PATH: install it (https://mamba.readthedocs.io), and run this again"
        mkdir -p "$dev_cache"
        (
            flock 9
            [ ! -e "$prefix/.installed" ] || exit 0
            echo "Installing into $prefix" >&2
            rm -rf "$prefix"
            for step; do
                "$step" >&2
            done
            touch "$prefix/.installed"
        ) 9>"$prefix.lock"
    fi
    echo "$prefix"
}

conda_create() {
    local log
    log=$(micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" 2>&1) ||
        die "micromamba could not install $*:"$'\n'"$(tail -n 25 <<<"$log")"
}

exported_functions() {
    nm -D --defined-only "$1" | awk '$2 == "T" { sub(/@.*/, "", $3); print $3 }' | sort -u
}

# silence LIBRARY: replaces a library of kernels with one whose functions all succeed and do nothing.
silence() {
    local library=$1 soname map
    soname=$(basename "$library")
    map=$(mktemp)
    echo "$soname { global: *; };" >"$map"
    exported_functions "$library" | sed 's/.*/int &(void) { return 0; }/' |
        "${CC:-cc}" -x c - -w -fPIC -shared -Wl,-soname,"$soname" -Wl,--version-script="$map" -o "$library.new"
    rm "$map"
    mv "$library.new" "$library"
}

# Programs find the environment's libraries by RPATH, which wins over LD_LIBRARY_PATH. Without NVIDIA's
# runtime there, the loader goes on to LD_LIBRARY_PATH, and so to the simulator of the checkout under test.
fit_to_simulator() {
    local library
    find "$prefix" -name 'libcudart.so*' -delete
    for library in "$prefix"/lib/libcublas.so.[0-9][0-9]; do
        [ ! -e "$library" ] || silence "$library"
    done
}

# cuDNN and cuBLASLt are not simulated: PyTorch's own kernels stand in for them.
fit_torch_to_simulator() {
    local packages
    packages=$("$prefix/bin/python" -c 'import site; print(site.getsitepackages()[0])')
    echo 'import os; os.environ.setdefault("DISABLE_ADDMM_CUDA_LT", "1")' >"$packages/simgpu.pth"
    sed -i 's/^import torch$/&; torch._C._set_cudnn_enabled(False)/' "$packages/torch/backends/cudnn/__init__.py"
}
