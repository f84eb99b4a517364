# Puts a container under the node's `cudaguard serve`, with no change to its image. Copy it to /etc/cdi, and:
#
#   podman run --device nvidia.com/gpu=all --device cudaguard.local/guard=node IMAGE
cdiVersion: 0.5.0
kind: cudaguard.local/guard
devices:
  - name: node
    containerEdits:
      env:
        - LD_PRELOAD=/opt/cudaguard/libcudaguard.so
        - NVTX_INJECTION64_PATH=/opt/cudaguard/libcudaguard.so
        - CUDAGUARD_DIR=/run/cudaguard/jobs
        - CUDAGUARD_CONTROLLED=1
      mounts:
        - hostPath: /var/lib/cudaguard/lib
          containerPath: /opt/cudaguard
          options: [bind, ro, nosuid, nodev]
        - hostPath: /run/cudaguard/jobs
          containerPath: /run/cudaguard/jobs
          options: [bind, rw, nosuid, nodev, noexec]
