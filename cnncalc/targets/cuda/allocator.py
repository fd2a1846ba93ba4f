"""PyTorch's CUDA caching allocator with its default settings, after c10/cuda/CUDACachingAllocator.cpp."""

from bisect import bisect_left, insort

MIB = 2**20
BLOCK_ALIGNMENT = 512
MAX_SMALL_REQUEST = MIB  # a request up to this size comes from the small pool, which this class leaves out
SMALL_SEGMENT = 2 * MIB
_MAX_MEDIUM_REQUEST = 10 * MIB  # a smaller request reserves a whole medium segment
_MEDIUM_SEGMENT = 20 * MIB
_SEGMENT_ALIGNMENT = 2 * MIB


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class CachingAllocator:
    """The large pool. It reserves segments from the driver, and splits them into blocks that it caches when freed."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.reserved = 0
        self.driver_call_count = 0  # of segments reserved and released
        self._next_address = 0
        self._segment_sizes: dict[int, int] = {}  # by address
        self._used_sizes: dict[int, int] = {}  # by address
        self._free_blocks: list[tuple[int, int]] = []  # each size and address, in ascending order
        self._free_sizes: dict[int, int] = {}  # by address
        self._free_addresses: dict[int, int] = {}  # by the address of the block's end

    def allocate(self, size: int) -> int | None:
        """Return the address of the smallest block that holds `size` bytes, or None if that would pass the limit."""
        index = bisect_left(self._free_blocks, (size, 0))
        if index < len(self._free_blocks):
            block_size, address = self._free_blocks.pop(index)
            del self._free_sizes[address], self._free_addresses[address + block_size]
        else:
            block_size = _get_segment_size(size)
            if self.reserved + block_size > self.limit:
                self._release_unused_segments()
                if self.reserved + block_size > self.limit:
                    return None
            address = self._next_address
            self._next_address += block_size + 1  # the gap keeps blocks of two segments from merging
            self._segment_sizes[address] = block_size
            self.reserved += block_size
            self.driver_call_count += 1
        if block_size - size > MAX_SMALL_REQUEST:
            self._add_free_block(address + size, block_size - size)
            block_size = size
        self._used_sizes[address] = block_size
        return address

    def free(self, address: int) -> None:
        """Cache the block at `address`, merged with its free neighbors."""
        size = self._used_sizes.pop(address)
        if address + size in self._free_sizes:
            size += self._remove_free_block(address + size)
        if address in self._free_addresses:
            address = self._free_addresses[address]
            size += self._remove_free_block(address)
        self._add_free_block(address, size)

    def _add_free_block(self, address: int, size: int) -> None:
        insort(self._free_blocks, (size, address))
        self._free_sizes[address], self._free_addresses[address + size] = size, address

    def _remove_free_block(self, address: int) -> int:
        size = self._free_sizes.pop(address)
        del self._free_addresses[address + size], self._free_blocks[bisect_left(self._free_blocks, (size, address))]
        return size

    def _release_unused_segments(self) -> None:
        """Only a segment with no block in use can go back to the driver. The rest of the cache is fragmentation."""
        for size, address in self._free_blocks[:]:
            if self._segment_sizes.get(address) == size:
                self._remove_free_block(address)
                del self._segment_sizes[address]
                self.reserved -= size
                self.driver_call_count += 1


def _get_segment_size(request_size: int) -> int:
    if request_size < _MAX_MEDIUM_REQUEST:
        return _MEDIUM_SEGMENT
    return round_up(request_size, _SEGMENT_ALIGNMENT)
