# The errors that `run` reports in one line, before it builds anything.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/program.cmake")

expect_rejection("there is no command sing" sing)
expect_rejection("needs a model's directory" lm)
expect_rejection("nowhere: there is no such directory" lm nowhere generate)
expect_rejection("config.json: there is no such file" lm . generate)
expect_rejection("--backend needs a value" demo --backend)
expect_rejection("--backend must be cpu or cuda, not tpu" test --backend=tpu)
expect_rejection("--weights must be f32, bf16, bf16_dot, int8 or int4 on the CPU, not f16" demo --weights f16)
expect_rejection("--weights must be f32, bf16, f16 or fp8 on CUDA"
                 demo --backend cuda --weights f64)
expect_rejection("--weights is an option of lm and demo, not of test" test --weights int8)
expect_rejection("usage: ./run quantize DIRECTORY" quantize . --weights int8)
expect_rejection("--calibration needs --weights int4" lm "${MODEL}" quantize --weights int8 --calibration text)
expect_rejection("--weights must be f32, bf16, int8 or int4, but is missing" quantize . --out=new)
expect_rejection("config.json: there is no such file" quantize . --weights int8 --out new)

set(directory "a \"$(model)\" \${name} `b` 'c' #d\ne")
file(WRITE "${WORK}/${directory}/config.json" [[{"hidden_size": 64}]])
expect_rejection("is not a language model" lm "${directory}" generate)
file(WRITE "${WORK}/${directory}/config.json" [[{"num_hidden_layers": 2, "pool_mode": "max"}]])
expect_rejection([[pool_mode is "max"]] lm "${directory}" generate)
file(WRITE "${WORK}/${directory}/config.json" [[{"attn": {"layers": [0]} }]])
expect_rejection("attn is .* but msgla implements only null" lm "${directory}" generate)
file(WRITE "${WORK}/${directory}/config.json" "{")
expect_rejection("is not valid JSON: .* Missing" lm "${directory}" generate)
