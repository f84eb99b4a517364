// Package deploytest runs the files in deploy/, and the recipes in the docs, under the real programs that
// they are for. Tag tools has Prometheus, systemd's checker and runc. Tag cluster, which `make test-cluster`
// runs, has Slurm, Open MPI, Kubernetes's API server, Podman and Apptainer.
package deploytest
