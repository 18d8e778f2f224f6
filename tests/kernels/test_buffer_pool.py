from pnpfast.kernels.cpu.buffer_pool import allocate_buffer, release_buffers


def test_buffer_is_reused_only_after_its_last_view_is_freed():
    release_buffers()
    view = allocate_buffer(4, 100).T.numpy()
    address = view.ctypes.data
    other_buffer = allocate_buffer(400)
    assert other_buffer.data_ptr() != address
    del view
    assert allocate_buffer(300).data_ptr() == address
