import contextlib
import io
import uuid

from noeta_sandbox.engines.docker.image import default_tag


@contextlib.contextmanager
def derived_image(api, *instructions, base=None):
    tag = f"noeta-test:{uuid.uuid4().hex}"
    lines = [f"FROM {base or default_tag()}", "USER root", f"LABEL test={tag}", *instructions]
    steps = api.build(fileobj=io.BytesIO("\n".join(lines).encode()), tag=tag, rm=True, decode=True)
    assert [step for step in steps if "error" in step] == []
    try:
        yield tag
    finally:
        for container in api.containers(all=True, filters={"label": f"test={tag}"}):
            api.remove_container(container, force=True)
        api.remove_image(tag)
