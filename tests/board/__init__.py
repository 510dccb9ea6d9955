"""A pretend Jetson, on which the real GPU code runs with no GPU.

`driver` stands in for libcuda under the real cuda-bindings, `site/tensorrt` for TensorRT, and
`harness` drives the real plugin library as TensorRT would. Kernels run from their PTX.
"""
