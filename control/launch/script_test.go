package launch

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/cudaguard/cudaguard/shim"
	"github.com/cudaguard/cudaguard/testdata/puppet"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// staticProgram exits at once, and needs no static C library to be built.
const staticProgram = `void _start(void) {
#ifdef __x86_64__
    __asm__("mov $60, %eax; xor %edi, %edi; syscall");
#else
    __asm__("mov x8, 93; mov x0, 0; svc 0");
#endif
}`

func TestScripts(t *testing.T) {
	t.Parallel()
	static := filepath.Join(t.TempDir(), "static")
	cc := exec.Command("cc", "-static", "-nostdlib", "-o", static, "-xc", "-")
	cc.Stdin = strings.NewReader(staticProgram)
	check(t, cc.Run())
	bin, program := filepath.Dir(rig.Binary(t)), puppet.Program(t)

	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, rig.New(t, 2048).Env()...)
			env.Vars = append(env.Vars, "PATH="+bin+":"+os.Getenv("PATH"), "PUPPET="+program, "STATIC="+static)
			return nil
		},
		Condition: func(name string) (bool, error) {
			switch name {
			case "mount":
				return exec.Command("unshare", "-rm", "mount", "-t", "tmpfs", "none", t.TempDir()).Run() == nil, nil
			case "prebuilt":
				return shim.Prebuilt() != nil, nil
			}
			_, err := exec.LookPath("nvidia-smi") // nvml: this machine has a real driver
			return err == nil, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": wantStatus, "empty": wantEmpty},
	})
}

// wantStatus is `status N COMMAND...`.
func wantStatus(script *testscript.TestScript, _ bool, args []string) {
	var exit *exec.ExitError
	if err := script.Exec(args[1], args[2:]...); !errors.As(err, &exit) || strconv.Itoa(exit.ExitCode()) != args[0] {
		script.Fatalf("got %v, want status %s", err, args[0])
	}
}

// wantEmpty is `empty FOLDER...`.
func wantEmpty(script *testscript.TestScript, _ bool, dirs []string) {
	for _, dir := range dirs {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			script.Fatalf("%s holds %v", dir, entries)
		}
	}
}
