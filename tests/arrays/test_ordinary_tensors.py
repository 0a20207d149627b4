import pytest
import torch

from tensorlens.arrays import find
from tensorlens.backends.torch.strided import describe_ordinary


def freed(size):
    x = torch.ones(4)
    x.untyped_storage().resize_(size)
    return x


def inferred():
    with torch.inference_mode():
        return torch.ones(2)


ORDINARY = {
    "plain": lambda: torch.ones(2, 3),
    "scalar": lambda: torch.tensor(1.5, dtype=torch.bfloat16),
    "view": lambda: torch.ones(4, 6)[1:, ::2].T,
    "detached part": lambda: torch.ones(4)[:2].detach(),
    "expanded": lambda: torch.ones(3).expand(2, 3),
    "borrowed": lambda: torch.from_numpy(torch.ones(3).numpy()),
    "parameter": lambda: torch.nn.Parameter(torch.ones(2)),
    "computed": lambda: torch.ones(2, requires_grad=True) * 2,
    "conjugate": lambda: torch.ones(2, dtype=torch.complex64).conj(),
    "negative": lambda: torch.ones(2, dtype=torch.complex64).conj().imag,
    "inference": inferred,
}
SPECIAL = {
    "empty": lambda: torch.ones(0, 3),
    "meta": lambda: torch.ones(2, device="meta"),
    "freed": lambda: freed(0),
    "shrunk": lambda: freed(8),
    "copy-on-write": lambda: torch._lazy_clone(torch.ones(2)),
    "process-shared": lambda: torch.ones(2).share_memory_(),
    "zero": lambda: torch._efficientzerotensor(2),
}


@pytest.mark.parametrize("name", ORDINARY | SPECIAL)
def test_the_quick_description_is_the_careful_one(name):
    describe_ordinary(torch.ones(2))  # what it remembers of one tensor must not pass to another
    x = (ORDINARY | SPECIAL)[name]()
    assert describe_ordinary(x) == (find(x)._describe_any() if name in ORDINARY else None)
