# typedcopy_add_table(<target> <declarations>)
#
# Makes a target to link against: the copy table of a YAML file, or of a folder of them, as a shared
# library, with <typedcopy/typedcopy.h> and libtorch. Python is needed only to build it.

find_package(Python REQUIRED COMPONENTS Interpreter)

function(_typedcopy_ask variable code)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "${code}"
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

# The project's own libtorch comes first. Python's is linked without find_package(Torch), which
# refuses the torch that pip installs by default unless the machine has the whole CUDA toolkit.
function(_typedcopy_link_torch target root_variable)
  if(TARGET torch)
    set(root "${TORCH_INSTALL_PREFIX}")
    target_link_libraries(${target} INTERFACE ${TORCH_LIBRARIES})
  else()
    _typedcopy_ask(root "import torch\nprint(*torch.__path__)")
    target_include_directories(${target} INTERFACE
      "${root}/include" "${root}/include/torch/csrc/api/include")
    # No symbol of libtorch.so is used, but it loads the backends, such as CUDA.
    target_link_libraries(${target} INTERFACE
      -Wl,--push-state,--no-as-needed "${root}/lib/libtorch.so" -Wl,--pop-state
      "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10.so")
  endif()
  set(${root_variable} "${root}" PARENT_SCOPE)
endfunction()

function(typedcopy_add_table target declarations)
  cmake_path(ABSOLUTE_PATH declarations NORMALIZE)
  _typedcopy_ask(sources "from typedcopy.codegen.read.load import SOURCES\nprint(SOURCES)")
  set(library "${CMAKE_CURRENT_BINARY_DIR}/lib${target}.so")

  add_library(${target} SHARED IMPORTED GLOBAL)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION "${library}")
  target_include_directories(${target} INTERFACE "${sources}/include")
  target_compile_definitions(${target} INTERFACE TYPEDCOPY_STANDALONE)
  target_compile_features(${target} INTERFACE cxx_std_20)
  _typedcopy_link_torch(${target} libtorch)

  # It runs in every build, since only it knows all that the library depends on. It leaves a library
  # alone that has not changed, so then nothing is linked again.
  add_custom_target(${target}_generate
    COMMAND "${CMAKE_COMMAND}" -E env "CXX=\"${CMAKE_CXX_COMPILER}\"" "CXXFLAGS=${CMAKE_CXX_FLAGS}"
            "${Python_EXECUTABLE}" -m typedcopy._build.standalone
            "${declarations}" "${libtorch}" "${library}"
    BYPRODUCTS "${library}"
    COMMENT "Bringing the table of ${declarations} up to date"
    VERBATIM USES_TERMINAL)
  add_dependencies(${target} ${target}_generate)
endfunction()
