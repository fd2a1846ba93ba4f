"""The public names of PyTorch that have no stub. Any other missing name is an AttributeError, as it is in PyTorch."""

from cnncalc.readers.torch.functions import parse_names

TENSOR_ATTRIBUTES = parse_names("""
    H addbmm addbmm_ addmv addmv_ addr addr_ adjoint allclose aminmax angle apply_ arccosh arccosh_ arcsinh arcsinh_
    arctanh arctanh_ argwhere as_strided as_strided_ as_strided_scatter as_subclass bincount bitwise_left_shift
    bitwise_left_shift_ bitwise_right_shift bitwise_right_shift_ cauchy_ ccol_indices cdouble cfloat chalf cholesky
    cholesky_inverse cholesky_solve coalesce col_indices conj_physical conj_physical_ const_data_ptr copysign copysign_
    corrcoef count_nonzero cov cross crow_indices cummax cummin data_ptr dense_dim dequantize det diag_embed diagflat
    diagonal diagonal_scatter diff digamma digamma_ dim_order dist dsplit eig fill_diagonal_ fliplr flipud float_power
    float_power_ fmax fmin frac frac_ frexp gcd gcd_ geometric_ geqrf ger grad_dtype hash_tensor heaviside heaviside_
    histc histogram hsplit i0 i0_ igamma igamma_ igammac igammac_ imag index index_put index_put_ index_reduce
    index_reduce_ indices inner int_repr inverse ipu is_coalesced is_conj is_distributed is_inference is_ipu is_maia
    is_mkldnn is_mtia is_neg is_nonzero is_pinned is_same_size is_set_to is_shared is_signed is_sparse_csr is_vulkan
    is_xla is_xpu isclose isneginf isposinf isreal istft itemsize kron kthvalue layout lcm lcm_ ldexp ldexp_ lgamma
    lgamma_ log_normal_ logaddexp logaddexp2 logcumsumexp logdet lstsq lu lu_solve mH map2_ map_ masked_select
    matrix_exp matrix_power median mode module_load msort mtia multinomial mvlgamma mvlgamma_ name nanmean nanmedian
    nanquantile nansum narrow_copy nbytes new_empty_strided nextafter nextafter_ nonzero_static orgqr ormqr output_nr
    pin_memory pinverse polygamma polygamma_ put put_ q_per_channel_axis q_per_channel_scales q_per_channel_zero_points
    q_scale q_zero_point qr qscheme quantile real record_stream register_post_accumulate_grad_hook reinforce renorm
    renorm_ resize resize_as resize_as_ resize_as_sparse_ resolve_conj resolve_neg retains_grad row_indices
    scatter_reduce scatter_reduce_ select_scatter set_ sgn sgn_ share_memory_ signbit slice_inverse slice_scatter
    slogdet smm solve sparse_dim sparse_mask sparse_resize_ sparse_resize_and_clear_ sspaddmm stft storage
    storage_offset storage_type stride sum_to_size svd symeig take take_along_dim to_dense to_mkldnn to_padded_tensor
    to_sparse to_sparse_bsc to_sparse_bsr to_sparse_coo to_sparse_csc to_sparse_csr trace triangular_solve unique
    unique_consecutive unsafe_chunk unsafe_split unsafe_split_with_sizes untyped_storage values vdot volatile vsplit
    xlogy xlogy_ xpu
""")
NN_MEMBERS = parse_names("""
    AdaptiveLogSoftmaxWithLoss Container CrossMapLRN2d EmbeddingBag FractionalMaxPool2d FractionalMaxPool3d
    LinearCrossEntropyLoss LinearCrossEntropyOptions TripletMarginWithDistanceLoss attention common_types factory_kwargs
    grad intrinsic qat quantizable quantized
""")
