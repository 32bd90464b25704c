# What lm prints for valid command lines.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/program.cmake")

# The greedy continuation that the paper's reference code gives.
set(prompt "It was a dark night, and the captain")
set(greedy "${prompt} was a stranger to the stars of the stairs and the streets of th\n")
set(generate "${MODEL}" generate --prompt "${prompt}")

run_program(${generate} --max-tokens 64 --temperature 0)
expect_equal("${out}" "${greedy}")
expect_match("${err}" "^generated 64 tokens at [0-9.]+ tokens/s\n$")

# Each of these leaves one token to sample from.
foreach(option --top-k=1 --top-p=1e-6)
  run_program(${generate} ${option} --threads 3 --backend cpu --weights f32)
  expect_equal("${out}" "${greedy}")
endforeach()

run_program(${generate} --seed 1)
set(first "${out}")
run_program(${generate} --seed 1)
expect_equal("${out}" "${first}")
run_program(${generate} --seed 2)
if(out STREQUAL first)
  message(SEND_ERROR "Two seeds gave the same text: ${out}")
endif()

run_program("${MODEL}" generate --prompt "--help $(é) \"50%\"" --max-tokens 0)
expect_equal("${out}" "--help $(é) \"50%\"\n")

run_program(${generate} --max-tokens 010 --seed 18446744073709551615)
expect_match("${err}" "^generated 10 tokens")

# Each line of --prompts gives the text that its options give alone, in the order of the file.
file(WRITE "${WORK}/prompts" "{\"prompt\": \"${prompt}\", \"temperature\": 0, \"max_tokens\": 64}\n\n"
                             "{\"prompt\": \"${prompt}\"}\n{\"prompt\": \"A\", \"max_tokens\": 0}\n")
run_program(${generate} --max-tokens 20 --seed 1)
set(sampled "${out}")
run_program("${MODEL}" generate --prompts prompts --max-tokens 20 --seed 1 --batch 2)
expect_match("${err}" "^generated 84 tokens at [0-9.]+ tokens/s\n$")
string(REPLACE "}\n{" "},{" out "[${out}]")
string(JSON text GET "${out}" 0 text)
expect_equal("${prompt}${text}\n" "${greedy}")
string(JSON text GET "${out}" 1 text)
expect_equal("${prompt}${text}\n" "${sampled}")
expect_match("${out}" [[{"line":4,"text":"","tokens":0,"finish":"max_tokens"}]])

# Non-Latin text is printed unchanged, and a truncated character as one U+FFFD.
string(ASCII 240 159 truncated_emoji)
run_program("${MODEL}" generate --prompt "Привет 世界 🦜${truncated_emoji}" --max-tokens 0)
expect_equal("${out}" "Привет 世界 🦜�\n")

# The perplexity is low on the model's greedy text, and above the uniform 256 on nonsense.
file(WRITE "${WORK}/likely text" "${greedy}")
run_program("${MODEL}" score "likely text" --json)
string(JSON tokens GET "${out}" tokens)
string(JSON likely GET "${out}" perplexity)
expect_equal("${tokens}" 101)

execute_process(COMMAND "${CMAKE_COMMAND}" -E cat "${WORK}/likely text"
                COMMAND ${EMULATOR} "${PROGRAM}" "${MODEL}" score /dev/stdin --json
                OUTPUT_VARIABLE piped ERROR_QUIET)
expect_equal("${piped}" "${out}")

string(ASCII 239 187 191 byte_order_mark)
file(WRITE "${WORK}/marked text" "${byte_order_mark}${greedy}")
run_program("${MODEL}" score "marked text" --json)
expect_equal("${out}" "${piped}")

# Line ends and invalid UTF-8 are scored as they are.
file(WRITE "${WORK}/raw" "a\r\n${truncated_emoji}b")
run_program("${MODEL}" score raw)
expect_match("${out}" "^tokens: 6\n")

file(WRITE "${WORK}/nonsense" "q#Zx~9@Jv^Qk|7Xz{")
run_program("${MODEL}" score nonsense)
expect_match("${out}" "^tokens: 17\nmean_nll: [0-9.]+\nperplexity: [0-9.]+\ndocuments: 1\n")
string(REGEX REPLACE ".*perplexity: ([0-9.]+).*" "\\1" unlikely "${out}")
if(NOT likely LESS 4 OR NOT unlikely GREATER 256)
  message(SEND_ERROR "The perplexities are ${likely} on likely text and ${unlikely} on nonsense")
endif()

run_program(--help)
expect_match("${out}" "--threads.*generate.*--top-p.*score.*--json")
