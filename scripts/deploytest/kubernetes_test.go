//go:build cluster

package deploytest

import (
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// startAPIServer returns a kubectl for a control plane on loopback that has no node and no controller.
func startAPIServer(t *testing.T, m *rig.Machine) (kubectl func(input string, args ...string) rig.Result) {
	at := func(name string) string { return filepath.Join(m.Dir, name) }
	etcd, peer := "http://"+node.FreeAddress(t), "http://"+node.FreeAddress(t)
	node.Start(t, m.Command(fromConda(t, "etcd"), "--data-dir", at("etcd"), "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer,
	)).AwaitLog("ready to serve client requests")

	address, token := node.FreeAddress(t), rand.Text()
	_, port, _ := net.SplitHostPort(address)
	m.Output(node.Tool(t, "openssl"), "genrsa", "-out", at("key"), "2048")
	server := node.Start(t, m.Command(fromConda(t, "kube-apiserver"), "--etcd-servers", etcd, "--cert-dir", at("certs"),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", port, "--endpoint-reconciler-type=none",
		"--token-auth-file", write(t, at("tokens"), token+",admin,1,system:masters\n", 0o600), "--authorization-mode=RBAC",
		"--service-account-issuer=test", "--service-account-key-file", at("key"), "--service-account-signing-key-file", at("key"),
		"--service-cluster-ip-range=10.0.0.0/24"))
	config := write(t, at("kubeconfig"), fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": %q}}],
		"users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, address, at("certs/apiserver.crt"), token), 0o600)

	program := fromConda(t, "kubectl")
	kubectl = func(input string, args ...string) rig.Result {
		cmd := m.Command(program, append([]string{"--kubeconfig", config, "--cache-dir", at("cache")}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		return m.Finish(cmd)
	}
	server.AwaitLog("Serving securely")
	node.Await(t, func() string {
		if result := kubectl("", "get", "--raw", "/readyz"); result.Code != 0 {
			return result.Stderr + server.Log()
		}
		return ""
	})
	return kubectl
}

func TestKubernetesAcceptsTheManifests(t *testing.T) {
	m := rig.New(t)
	kubectl := startAPIServer(t, m)
	must := func(input string, args ...string) string {
		t.Helper()
		result := kubectl(input, append(args, "--warnings-as-errors")...)
		if result.Code != 0 {
			t.Fatalf("kubectl %v: %s", args, result.Stderr)
		}
		return result.Stdout
	}
	apply := []string{"apply", "--server-side", "--validate=strict", "-f", "-"}
	daemonSet, pod := read(t, deployed("kubernetes/daemonset.yaml")), read(t, deployed("kubernetes/pod.yaml"))
	must(daemonSet, apply...)

	// On a real cluster, NVIDIA's operator and the controller manager make these.
	must(`{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}`, apply...)
	must("", "create", "serviceaccount", "default", "-n", "cudaguard")
	must("", "create", "serviceaccount", "default")
	spec := must("", "get", "daemonset", "cudaguard", "-n", "cudaguard", "-o", "jsonpath={.spec.template.spec}")
	must(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent", "namespace": "cudaguard"}, "spec": `+spec+"}", apply...)
	must(pod, apply...)

	policy := must("", "get", "configmap", "cudaguard-policy", "-n", "cudaguard", "-o", `jsonpath={.data.policy\.yaml}`)
	m.Output(rig.Binary(t), "serve", "--check", "--policy", write(t, filepath.Join(m.Dir, "policy.yaml"), policy, 0o600))

	// The server does look, and the manual is right that the pod needs a namespace which allows hostPath.
	node.Contains(t, kubectl(strings.Replace(daemonSet, "hostPID", "hostPid", 1), apply...).Stderr, "hostPid")
	must("", "label", "namespace", "cudaguard", "--overwrite", "pod-security.kubernetes.io/warn=baseline")
	node.Contains(t, kubectl(pod, append(apply, "-n", "cudaguard")...).Stderr, "PodSecurity", "hostPath")
	t.Log(must("", "version"))
}
