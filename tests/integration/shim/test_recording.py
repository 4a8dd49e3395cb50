"""What the shim records of a compile, for the report on where the time went."""

from support.shims import Job

OWN_HEADER = """
#include <torch/extension.h>
#if 0
#include <torch/script.h>
#endif
torch :: Tensor *tensor;
"""


def test_only_the_projects_own_files_count_as_its_use_of_torch(tmp_path):
    torch = tmp_path / "shared"
    files = {
        torch / "torch/extension.h": "#include <torch/all.h>\n",
        torch / "torch/all.h": "namespace torch { struct Tensor; struct nn; }\ntorch::nn *n;\n",
        "own.h": OWN_HEADER,
        "unread.h": "torch::autograd",
        "a.cpp": '#include "own.h"\nusing namespace torch;\n',
        "b.cpp": "int b;\n",
    }
    job = Job(tmp_path, files=files)
    job.run(f"c++ -I{torch} -c a.cpp -o a.o; c++ -I{torch} -MMD -c b.cpp -o b.o")
    first, second = job.records
    assert (first.torch_headers, first.torch_names) == (("torch/extension.h",), ("torch::Tensor", "torch;"))
    assert (second.torch_headers, second.torch_names) == ((), ())
    assert first.started < first.ended < second.started < second.ended
