# Writes the C++ type that a config.json describes.
#
# Only numbers pass from the file into the type; its strings just choose among the table's options.

include("${CMAKE_CURRENT_LIST_DIR}/Keys.cmake")

# Sets `rule_<field>` for each field of a rule, to "" if `rule` lacks it.
function(_msgla_unpack_rule rule)
  foreach(field key alias type default enum equals min above max when unless excludes option omit)
    string(JSON text ERROR_VARIABLE missing GET "${rule}" ${field})
    if(missing)
      set(text "")
    endif()
    set(rule_${field} "${text}" PARENT_SCOPE)
  endforeach()
endfunction()

# Sets `out` to the template argument that `value` stands for, or to "".
function(_msgla_format_option out value)
  set(option "")
  if(rule_option MATCHES "^{")
    string(JSON mapped_option ERROR_VARIABLE missing GET "${rule_option}" "${value}")
    if(NOT missing)
      set(option "${mapped_option}")
    endif()
  elseif(NOT value STREQUAL "" AND NOT value EQUAL rule_omit)
    string(CONFIGURE "${rule_option}" option @ONLY)
    string(REPLACE ";" ", " option "${option}")
  endif()
  set(${out} "${option}" PARENT_SCOPE)
endfunction()

# Sets `out` to `template<...>`, with one of the further arguments on each line.
function(_msgla_instantiate out template)
  list(JOIN ARGN ",\nmsgla::" arguments)
  string(REPLACE "\n" "\n    " arguments "\nmsgla::${arguments}")
  set(${out} "${template}<${arguments}>" PARENT_SCOPE)
endfunction()

function(_msgla_make_config_type out config)
  _msgla_read_json()
  _msgla_read_rules(rules)
  set(template Config)
  set(options "")
  foreach(rule IN LISTS rules)
    _msgla_unpack_rule("${rule}")
    set(key ${rule_key})
    _msgla_read_key(${key} "${rule}")
    if(key STREQUAL "num_hidden_layers" AND num_hidden_layers)
      _msgla_instantiate(options Config ${options})
      set(template ModelConfig)
    endif()
    _msgla_format_option(option "${${key}}")
    list(APPEND options ${option})
  endforeach()
  _msgla_instantiate(type ${template} ${options})
  set(${out} "msgla::${type}" PARENT_SCOPE)
endfunction()
