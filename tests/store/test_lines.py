import random

import numpy as np
import pytest

from cas.store.rows.lines import take_lines


@pytest.mark.parametrize("count", [1, 50, 5000])
@pytest.mark.parametrize("longest", [1, 70, 3000])
def test_lines_are_taken_in_the_order_asked_for(count, longest):
    rng = random.Random(count)
    lines = [rng.randbytes(rng.randrange(longest)).replace(b"\n", b"\0") + b"\n" for _ in range(count)]
    wanted = rng.choices(range(count), k=count) + list(range(count // 2))
    assert take_lines(b"".join(lines), np.array(wanted)) == b"".join(lines[index] for index in wanted)
