# An out-of-tree backend: every shipped scalar type on the CPU and on torch's spare device type.
backends:
  CPU:
  Emulated:
    device: privateuse1
    header: backend.h
    registers_copy: true
