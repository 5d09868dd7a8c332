"""The tools that benchmarks compare with. Run it with a Python that has the tool: `peers.py NAME PATH CORES`.

Each prints its seconds, without its imports and start-up.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def prepare_opencv_pool(root: str, core_count: int) -> Callable[[], object]:
    from multiprocessing import Pool

    import cv2

    cv2.setNumThreads(1)

    def load_all() -> None:
        with Pool(core_count) as pool:
            assert all(pool.imap_unordered(_can_load, map(str, Path(root, "images").rglob("*.*")), chunksize=16))

    return load_all


def _can_load(path: str) -> bool:
    import cv2

    return cv2.imread(path) is not None


def prepare_ultralytics(root: str, core_count: int) -> Callable[[], object]:
    from ultralytics.data import dataset

    dataset.save_dataset_cache_file = lambda prefix, path, cache, version: cache.update(version=version)
    data = {"names": {index: str(index) for index in range(80)}, "channels": 3}
    return lambda: dataset.YOLODataset(f"{root}/images", data=data, augment=False)


def prepare_ray_data(root: str, core_count: int) -> Callable[[], object]:
    import ray

    ray.init("local", num_cpus=core_count, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False

    def get_heights(batch: dict) -> dict:
        return {"height": [image.shape[0] for image in batch["image"]]}

    return lambda: ray.data.read_images(f"{root}/images").map_batches(get_heights).sum("height")


def prepare_obstore_fetch(uri: str, core_count: int) -> Callable[[], object]:
    import asyncio

    import obstore
    from obstore.store import S3Store

    store = S3Store.from_url(uri, endpoint=os.environ["AWS_ENDPOINT_URL"], client_options={"allow_http": True})

    async def fetch_all() -> None:
        keys = iter([entry["path"] for page in obstore.list(store, chunk_size=1000) for entry in page])

        async def fetch_pending() -> None:
            for key in keys:
                await (await obstore.get_async(store, key)).bytes_async()

        await asyncio.gather(*(fetch_pending() for _ in range(32 * core_count)))

    return lambda: asyncio.run(fetch_all())


def prepare_datasets(root: str, core_count: int) -> Callable[[], object]:
    """Stream the shards, which avoids the conversion to an Arrow cache, with an equal share for each process."""
    from multiprocessing import Pool

    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets  # noqa: F401

    def decode_all() -> None:
        with Pool(core_count) as pool:
            pool.starmap(_decode_shards, [(root, index, core_count) for index in range(core_count)])

    return decode_all


def _decode_shards(root: str, index: int, count: int) -> None:
    import datasets

    for split in datasets.load_dataset(root, streaming=True).values():
        row_groups = split.reshard()
        for row in row_groups.shard(count, index):
            row["image"].load()


def prepare_pycocotools(path: str, core_count: int) -> Callable[[], object]:
    from pycocotools.coco import COCO

    return lambda: COCO(path)


if __name__ == "__main__":
    timed_function = globals()[f"prepare_{sys.argv[1]}"](sys.argv[2], int(sys.argv[3]))
    started = time.perf_counter()
    result = timed_function()
    print(time.perf_counter() - started, flush=True)
    if sys.argv[1] == "obstore_fetch":
        os._exit(0)  # its threads can abort an interpreter that is shutting down
