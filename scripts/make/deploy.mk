# What deploy/ and the recipes are for. Prometheus, runc and systemd's checker are part of test-tools.

.PHONY: test-cluster

cluster_packages := slurmctld slurmd slurm-client openmpi-bin podman runc iproute2 openssl

test-cluster: library ## As root: install Slurm, Open MPI, kube-apiserver, Podman and Apptainer, and run the recipes
	@dpkg --status $(cluster_packages) >/dev/null 2>&1 || \
		{ apt-get -qq update && apt-get -qq install --yes --no-install-recommends $(cluster_packages) >/dev/null; }
	@scripts/install-cluster.sh >/dev/null
	scripts/test-tagged.sh cluster -count=1 $(TESTFLAGS)
