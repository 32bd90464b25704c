# The measurements, on small synthetic files whose scores are known.

cmake_minimum_required(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/program.cmake")

# Further arguments are the path to a value in the JSON that was printed last.
function(expect_value expected)
  string(JSON actual GET "${out}" ${ARGN})
  expect_equal("${actual}" "${expected}")
endfunction()

# English is more likely than nonsense, so three of the four answers are selected.
string(ASCII 239 187 191 byte_order_mark)
string(JOIN "\r\n" lines "${byte_order_mark}"
  [=[{"context": "He opened the", "choices": [" door", " dxqz", " zzzz"], "answer": 0}]=]
  [=[{"context": "He opened the", "choices": [" wjndpw", " window"], "answer": 1}]=]
  " "
  [=[{"context": ["The qqq", "The capt"], "choices": ["ain", "ain"], "answer": 1}]=]
  [=[{"context": "It was", "choices": [" xq", " so"], "answer": 0}]=])
file(WRITE "${WORK}/choices" "${lines}")
run_program("${MODEL}" choice choices --json)
expect_equal("${out}" [[{"items":4,"accuracy":0.75,"standard_error":0.25,"per_token":false}
]])
run_program("${MODEL}" choice choices --each)
expect_match("${out}" "\neach:\n +line +answer +picked +scores\n +2 +0 +0 +-[0-9.]+ -")

# A sum favors the short choice, and a mean the fluent one.
file(WRITE "${WORK}/lengths"
     [=[{"context": "It was", "choices": [" k", " a long time before he came"], "answer": 1}]=])
run_program("${MODEL}" choice lengths --json)
expect_value(0.0 accuracy)
run_program("${MODEL}" choice lengths --json --per-token)
expect_value(1.0 accuracy)

# A space scores the same at the end of the context as at the start of each choice.
file(WRITE "${WORK}/space in context" [=[{"context": "She was ", "choices": ["twelve", "7"], "answer": 0}]=])
file(WRITE "${WORK}/space in choices" [=[{"context": "She was", "choices": [" twelve", " 7"], "answer": 0}]=])
run_program("${MODEL}" choice "space in context" --json --each --per-token)
set(expected "${out}")
run_program("${MODEL}" choice "space in choices" --json --each --per-token)
expect_equal("${out}" "${expected}")

# The model continues this with " to the stars".
set(start "It was a dark night, and the captain was a stranger")
file(WRITE "${WORK}/words" "{\"text\": \"${start} to \"}\n{\"text\": \"${start} ta\"}\n")
run_program("${MODEL}" last-word words --json --each)
expect_value(0.5 accuracy)
expect_value(ON each 0 correct)

file(WRITE "${WORK}/prompts" "")
foreach(answer [=[["by", "A \"TO\"!"]]=] [["to to sea"]] [["stars"]]
               [["to sea and sky, so far away"]])
  file(APPEND "${WORK}/prompts" "{\"context\": \"${start}\", \"answer\": ${answer}}\n")
endforeach()
run_program("${MODEL}" recall prompts --max-tokens 7 --json --each)
expect_value(" to the" each 0 given)
expect_value(0.4375 f1) # the mean of 1, 1/2, 0 and 1/4

# Every token but a document's first is scored once, for any window and stride.
file(WRITE "${WORK}/long" "${start}")
file(WRITE "${WORK}/short" "It was")
foreach(windows "" "--window;16" "--window;16;--stride;5" "--window;100")
  run_program("${MODEL}" score long short --by-position --bin 40 --json ${windows})
  expect_value(57 tokens)
  expect_value(44 by_position 0 count)
  expect_value(11 by_position 1 count)
  expect_value(50 by_position 1 last)
endforeach()
expect_value(windows mode)
expect_value(50 stride)
string(JSON in_one_window GET "${out}" mean_nll)

file(WRITE "${WORK}/pages" "{\"page\": \"${start}\"}\n{\"page\": \"It was\"}\n")
run_program("${MODEL}" routing pages --field page --json)
expect_value(carried mode)
expect_value(${in_one_window} mean_nll)
expect_value(4 layers 11 scale)
string(JSON without_finest GET "${out}" branches 0 nll_without)
expect_between(${without_finest} 2 5)
