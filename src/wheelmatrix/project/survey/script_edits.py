"""The hooks that adapt a project's build scripts to a machine with no GPU. They edit only the job's copy."""

from collections.abc import Collection, Iterable

PRETEND_GPU = "sed -i 's/torch.cuda.is_available()/True/g' {package}/setup.py"
"""The hook for a setup.py that asks torch only whether there is a GPU."""

# What stands in for each call of `torch.cuda`. One that may be another's argument comes before it.
_ANSWERS = {
    "is_available": "True",
    "device_count": "1",
    "current_device": "0",
    "get_device_name": '"GPU"',
    "get_device_capability": "({major}, {minor})",
    "get_device_properties": 'type("GPU", (), dict(name="GPU", major={major}, minor={minor}))',
}
QUESTIONS = frozenset(_ANSWERS)
QUESTIONS_ABOUT_THE_ARCH = frozenset({"get_device_capability", "get_device_properties"})


def pretend_gpu(questions: Collection[str], scripts: Iterable[str], capability: tuple[int, int]) -> str:
    """The hook that answers these calls of ``torch.cuda`` as a GPU of that compute capability would."""
    files = _in_package(scripts)
    if set(questions) == {"is_available"}:
        return PRETEND_GPU.replace("{package}/setup.py", files)
    major, minor = capability
    substitutions = []
    for question, template in _ANSWERS.items():
        if question in questions:
            answer = template.format(major=major, minor=minor)
            substitutions.append(f"s/torch.cuda.{question}([^()]*)/{answer}/g")
    return f"sed -i '{'; '.join(substitutions)}' {files}"


def move_toolkit(scripts: Iterable[str]) -> str:
    """The hook that puts the job's toolkit in place of the path where NVIDIA's installer has it."""
    return f'sed -i "s|/usr/local/cuda[-.0-9]*|$CUDA_HOME|g" {_in_package(scripts)}'


def _in_package(scripts: Iterable[str]) -> str:
    return " ".join(f"{{package}}/{script}" for script in scripts)
