import pickle
import subprocess
import sys

import noeta_sandbox


def test_every_exported_name_exists_and_every_error_is_a_sandbox_error():
    exported = [getattr(noeta_sandbox, name) for name in noeta_sandbox.__all__]
    errors = [item for item in exported if isinstance(item, type) and issubclass(item, Exception)]
    assert len(errors) > 5
    assert all(issubclass(error, noeta_sandbox.SandboxError) for error in errors)


def test_gone_can_cross_a_process_boundary():
    gone = noeta_sandbox.SandboxGone("sb-1", "it expired")
    assert str(pickle.loads(pickle.dumps(gone))) == str(gone)


def test_all_is_exactly_what_the_package_offers():
    eager = {
        name
        for name, value in vars(noeta_sandbox).items()
        if getattr(value, "__module__", "").startswith("noeta_sandbox.")
    }
    assert sorted(eager | noeta_sandbox._LAZY.keys()) == noeta_sandbox.__all__
    held = {"Provider", "Result", "Job", "FileInfo", "SandboxInfo", "Checkpoint", "Pulled"}
    assert held <= set(dir(noeta_sandbox))


def test_importing_the_package_loads_only_its_errors():
    code = "import sys, noeta_sandbox; print(*(m for m in sys.modules if m.startswith('noeta')))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(loaded) == ["noeta_sandbox", "noeta_sandbox.errors"]
