import pickle

import noeta_sandbox


def test_every_exported_name_exists_and_every_error_is_a_sandbox_error():
    exported = [getattr(noeta_sandbox, name) for name in noeta_sandbox.__all__]
    errors = [item for item in exported if isinstance(item, type) and issubclass(item, Exception)]
    assert len(errors) > 5
    assert all(issubclass(error, noeta_sandbox.SandboxError) for error in errors)


def test_gone_can_cross_a_process_boundary():
    gone = noeta_sandbox.SandboxGone("sb-1", "it expired")
    assert str(pickle.loads(pickle.dumps(gone))) == str(gone)
