import numpy as np
import pytest

from sanitizer.analysis import near_duplicates
from sanitizer.analysis.near_duplicates import (
    GUARANTEED_BITS,
    MAX_COMPARISONS,
    MAX_MATCHES,
    build_table_masks,
    search_tables,
)


def find_neighbors(first_hashes, second_hashes, max_distance):
    table_masks = [mask for masks in build_table_masks(len(first_hashes)).values() for mask in masks]
    return search_tables(first_hashes, second_hashes, max_distance, table_masks)


def create_hashes(rng, count):
    return rng.integers(0, 2**64, count, np.uint64)


def flip_bits(rng, values, bit_count):
    bit_indices = rng.random((len(values), 64)).argsort(axis=1)[:, :bit_count].astype(np.uint64)
    return values ^ (np.uint64(1) << bit_indices).sum(axis=1)


def to_pair_set(neighbors):
    return set(zip(neighbors.left.tolist(), neighbors.right.tolist(), strict=True))


def create_hashes_with_near_duplicates(count, first_bits, second_bits):
    rng = np.random.default_rng(0)
    originals = create_hashes(rng, count), create_hashes(rng, count)
    return [
        np.concatenate([values, flip_bits(rng, values, bit_count)])
        for values, bit_count in zip(originals, (first_bits, second_bits), strict=True)
    ]


@pytest.mark.parametrize(("block_count", "count"), [(6, 12_000), (7, 1000), (8, 1000)])
def test_exactly_the_pairs_within_guaranteed_distance_are_found(monkeypatch, block_count, count):
    monkeypatch.setattr(near_duplicates, "MIN_BLOCKS", block_count)
    neighbors = find_neighbors(*create_hashes_with_near_duplicates(count, GUARANTEED_BITS, 16 - GUARANTEED_BITS), 16)
    assert to_pair_set(neighbors) == {(row, (row + count) % (2 * count)) for row in range(2 * count)}
    assert not neighbors.count_unmatched_truncated()


def test_pair_one_bit_over_max_distance_is_not_found():
    assert not to_pair_set(find_neighbors(*create_hashes_with_near_duplicates(200, 2, 15), 16))


def test_recall_is_high_just_beyond_guaranteed_distance():
    assert 0.7 < len(to_pair_set(find_neighbors(*create_hashes_with_near_duplicates(1000, 6, 2), 16))) / 2000 < 0.85


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_hashes_give_no_pairs(count):
    assert not to_pair_set(find_neighbors(np.zeros(count, np.uint64), np.zeros(count, np.uint64), 16))


def test_large_group_gives_bounded_pairs_that_link_to_first_member():
    equal_hashes = np.full(5000, 0x1234_5678_9ABC_DEF0, np.uint64)
    neighbors = find_neighbors(equal_hashes, equal_hashes, 16)
    assert set(neighbors.left[neighbors.right == 0].tolist()) == set(range(1, 5000))
    assert len(neighbors.left) <= 2 * MAX_MATCHES * 5000
    assert not neighbors.count_unmatched_truncated()


@pytest.mark.parametrize(
    ("count", "truncated_count"), [(MAX_COMPARISONS + 1, 0), (MAX_COMPARISONS + 2, MAX_COMPARISONS + 2)]
)
def test_bucket_over_max_comparisons_is_counted_as_truncated(count, truncated_count):
    neighbors = find_neighbors(np.ones(count, np.uint64), create_hashes(np.random.default_rng(0), count), 4)
    assert (to_pair_set(neighbors), neighbors.count_unmatched_truncated()) == (set(), truncated_count)


def test_filter_of_small_buckets_does_not_change_pairs(monkeypatch):
    rng = np.random.default_rng(0)
    first_hashes = flip_bits(rng, create_hashes(rng, 100).repeat(np.arange(1, 101)), 4)
    second_hashes = flip_bits(rng, np.zeros(len(first_hashes), np.uint64), 2)
    filtered_pairs = to_pair_set(find_neighbors(first_hashes, second_hashes, 12))
    monkeypatch.setattr(near_duplicates, "SMALL_BUCKET_SIZES", (1,))
    assert filtered_pairs
    assert to_pair_set(find_neighbors(first_hashes, second_hashes, 12)) == filtered_pairs
