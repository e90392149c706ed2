import pyarrow as pa

from tpuline.data.splits import split_by_hash, split_by_position
from tpuline.job.data import Splits


def test_the_hash_is_the_one_that_users_models_were_split_by():
    key = {"n": pa.array(range(24)), "shop": pa.array(["north", "süd", None] * 8).dictionary_encode()}
    assert "".join(map(str, split_by_hash(key, Splits(validation=0.3, test=0.3)))) == "122120102100111211110022"


def test_a_share_is_not_lost_to_rounding():
    assert split_by_position(100, Splits(validation=0, test=0.29))["test"] == range(71, 100)
    assert list(map(len, split_by_position(1461, Splits()).values())) == [1168, 146, 147]
