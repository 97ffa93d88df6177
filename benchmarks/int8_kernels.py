"""The int8 products of torch, torchao, ONNX Runtime and OpenVINO, on a base decoder's weights.

Needs: pip install torchao onnx onnxruntime openvino
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import reporting
import torch
from torch import Tensor

from cmlm_plugin import heap
from cmlm_plugin.modules.int8 import Int8Product

LAYER = [(1536, 512), (512, 512), (512, 512), (512, 512), (2048, 512), (512, 2048)]
LAYERS = 6
Product = Callable[[Tensor], Any]


def torchao(weight: Tensor) -> Product:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    linear = torch.nn.Linear(weight.size(1), len(weight), bias=False).requires_grad_(False)
    linear.weight.copy_(weight)
    quantize_(linear, Int8DynamicActivationInt8WeightConfig())
    return linear


def bare_int_mm(weight: Tensor) -> Product:
    levels = (weight * 20).char().T
    return lambda x: torch._int_mm(x.view(torch.int8)[:, : len(levels)], levels)


def onnx_product(weight: Tensor) -> bytes:
    """It scales a whole batch alike. Scaling by row would add to its time."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["levels", "step", "zero"]),
        helper.make_node("MatMulInteger", ["levels", "weight", "zero"], ["sums"]),
        helper.make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["step", "scales"], ["factors"]),
        helper.make_node("Mul", ["floats", "factors"], ["y"]),
    ]
    constants = [
        numpy_helper.from_array((weight.T * 20).char().numpy(), "weight"),
        numpy_helper.from_array(np.full(len(weight), 0.05, np.float32), "scales"),
    ]
    x, y = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])]
        for name, width in zip("xy", weight.T.shape, strict=True)
    )
    graph, opset = helper.make_graph(nodes, "product", x, y, constants), helper.make_opsetid("", 17)
    return helper.make_model(graph, opset_imports=[opset], ir_version=8).SerializeToString()


def onnx_runtime(weight: Tensor) -> Product:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False  # or each product's idle threads would spin
    session = onnxruntime.InferenceSession(onnx_product(weight), options)
    return lambda x: session.run(None, {"x": x.numpy()})


def openvino(weight: Tensor) -> Product:
    """int8 weights, with activations that it quantises by row as it runs."""
    from openvino import Core, Model
    from openvino import opset13 as ops

    x = ops.parameter([-1, weight.size(1)], np.float32)
    levels = ops.convert(ops.constant((weight * 20 + 128).byte().numpy()), np.float32)
    zeros, scales = (np.full((len(weight), 1), value, np.float32) for value in (128, 0.05))
    product = ops.matmul(x, ops.multiply(ops.subtract(levels, zeros), scales), False, True)
    settings = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 512, "INFERENCE_PRECISION_HINT": "f32"}
    request = Core().compile_model(Model([product], [x]), "CPU", settings).create_infer_request()
    return lambda x: request.infer([x.numpy()], share_inputs=True, share_outputs=True)


KERNELS: dict[str, Callable[[Tensor], Product]] = {
    "torch's oneDNN operator, as we call it": lambda weight: Int8Product(weight, None),
    "torch._int_mm, without any scaling": bare_int_mm,
    "torchao": torchao,
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": openvino,
}


def main() -> None:
    import onnxruntime

    args = reporting.parser(__doc__, device=False).parse_args()
    onnxruntime.set_global_thread_pool_sizes(torch.get_num_threads(), 1)
    heap.reuse_freed_memory()
    rows = []
    for name, make in KERNELS.items():
        products = [(make(torch.randn(shape)), shape[1]) for shape in LAYER * LAYERS]
        row: reporting.Row = {"kernel": name}
        for tokens in (56, 1792):
            inputs = {width: torch.randn(tokens, width) for _, width in LAYER}
            seconds = []
            for _ in range(3 * args.rounds):
                start = time.perf_counter()
                for product, width in products:
                    product(inputs[width])
                seconds.append(time.perf_counter() - start)
            row[f"ms, {tokens} tokens"] = 1000 * min(seconds)
        rows.append(row)
    reporting.report(args.out / "int8-kernels.json", "cpu", kernels=rows)


if __name__ == "__main__":
    main()
