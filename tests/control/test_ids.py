from random import Random

import pytest

from steppe.model.ids import new_id, pack_ids, unpack_ids


@pytest.mark.parametrize("count", [0, 1, 32, 33, 1000])
def test_ids_come_back_from_their_packed_form(count):
    rng = Random(count)
    ids = [new_id(rng) for _ in range(count)]
    assert unpack_ids(pack_ids(ids)) == ids
