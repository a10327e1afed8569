"""The hand-written C++, shipped so that it can be built against the installed torch."""
