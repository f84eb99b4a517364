# A pod under the node's guard. Only the variables and the volumes are cudaguard's: the image is as it was.
apiVersion: v1
kind: Pod
metadata:
  name: example-train
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: your-image
      command: [python, train.py]
      resources:
        limits: {nvidia.com/gpu: 1}
      env:
        - {name: LD_PRELOAD, value: /opt/cudaguard/libcudaguard.so}
        - {name: NVTX_INJECTION64_PATH, value: /opt/cudaguard/libcudaguard.so}
        - {name: CUDAGUARD_DIR, value: /run/cudaguard/jobs}
        - {name: CUDAGUARD_CONTROLLED, value: "1"}
        - {name: CUDAGUARD_CONTAINER, value: train}
        - name: CUDAGUARD_POD
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: CUDAGUARD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        # The pods of a Job are put side by side by `cudaguard dump --job NAME`. A bare pod has no such label.
        - name: CUDAGUARD_JOB
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
        - name: POD_UID
          valueFrom:
            fieldRef: {fieldPath: metadata.uid}
      volumeMounts:
        - {name: cudaguard-library, mountPath: /opt/cudaguard, readOnly: true}
        # A folder of its own, so that pods which run as the same user cannot reach each other's files.
        - {name: cudaguard-jobs, mountPath: /run/cudaguard/jobs, subPathExpr: pod-$(POD_UID)}
  volumes:
    # The pod waits until the DaemonSet has made these.
    - name: cudaguard-library
      hostPath: {path: /var/lib/cudaguard/lib, type: Directory}
    - name: cudaguard-jobs
      hostPath: {path: /run/cudaguard/jobs, type: Directory}
