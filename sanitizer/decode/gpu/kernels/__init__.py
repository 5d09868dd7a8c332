"""The GPU's kernels. They are Python, which `transpile` turns into CUDA C++.

Arrays are bare pointers, so `array + offset` stands for a slice. Every kernel takes its thread count first. None
uses shared memory, barriers or atomics, so the generated C++ also runs on a CPU, with its threads in any order.
Every access is in bounds whatever the files contain, even if they change after their headers were parsed.
"""
