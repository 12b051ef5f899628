"""Which module declares each op. Written by tools/generate_op_reference.py; do not edit.

An op that is missing here still works: looking it up imports every kernel.
"""

OPS_BY_MODULE = """
arrays.diagonals: BatchMatrixBandPart BatchMatrixDiag BatchMatrixDiagPart BatchMatrixSetDiag Diag
    DiagPart MatrixBandPart MatrixDiag MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2
    MatrixDiagV3 MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3
arrays.gather: Gather GatherNd GatherV2
arrays.joining: Concat ConcatOffset ConcatV2 Pack ParallelConcat Tile
arrays.padding: MirrorPad MirrorPadGrad Pad PadV2
arrays.scatter: DeepCopy DynamicPartition DynamicStitch InplaceAdd InplaceSub InplaceUpdate
    ParallelDynamicStitch ScatterNd ScatterNdNonAliasingAdd TensorScatterAdd TensorScatterMax
    TensorScatterMin TensorScatterSub TensorScatterUpdate
arrays.searching: Bucketize ListDiff LowerBound NthElement OneHot TopK TopKV2 Unique UniqueV2
    UniqueWithCounts UniqueWithCountsV2 UnravelIndex UpperBound Where
arrays.shapes: Bitcast BroadcastArgs BroadcastGradientArgs BroadcastTo Empty EnsureShape ExpandDims
    OnesLike Rank Reshape Shape ShapeN Size Squeeze ZerosLike
arrays.slicing: Slice Split SplitV StridedSlice StridedSliceGrad TensorStridedSliceUpdate Unpack
arrays.space_to_batch: BatchToSpace BatchToSpaceND DepthToSpace SpaceToBatch SpaceToBatchND
    SpaceToDepth
arrays.transposing: ConjugateTranspose InvertPermutation Reverse ReverseSequence ReverseV2 Roll
    Transpose
data.batching: BatchDataset BatchDatasetV2 PaddedBatchDataset PaddedBatchDatasetV2
    ParallelBatchDataset RebatchDatasetV2 UnbatchDataset WindowDataset
data.caching: CacheDataset CacheDatasetV2
data.examples: ParseExampleDataset ParseExampleDatasetV2
data.iterators: AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3 DatasetCardinality
    DatasetToSingleElement DeleteIterator InitializeTableFromDataset Iterator
    IteratorFromStringHandle IteratorFromStringHandleV2 IteratorGetDevice IteratorGetNext
    IteratorGetNextAsOptional IteratorGetNextSync IteratorToStringHandle IteratorV2 MakeIterator
    OneShotIterator ReduceDataset
data.mapping: FilterDataset FlatMapDataset GroupByWindowDataset InterleaveDataset
    LegacyParallelInterleaveDatasetV2 MapAndBatchDataset MapDataset ParallelFilterDataset
    ParallelInterleaveDataset ParallelInterleaveDatasetV2 ParallelInterleaveDatasetV3
    ParallelInterleaveDatasetV4 ParallelMapDataset ParallelMapDatasetV2 ScanDataset TakeWhileDataset
data.records: CSVDataset CSVDatasetV2 FixedLengthRecordDataset FixedLengthRecordDatasetV2
    TFRecordDataset TFRecordDatasetV2 TextLineDataset
data.sequences: AssertCardinalityDataset ConcatenateDataset DirectedInterleaveDataset
    DummyMemoryCache DummySeedGenerator FinalizeDataset IgnoreErrorsDataset
    MaxIntraOpParallelismDataset ModelDataset NonSerializableDataset OptimizeDataset
    OptimizeDatasetV2 OptionsDataset PrefetchDataset PrivateThreadPoolDataset RepeatDataset
    RewriteDataset ShardDataset SkipDataset TakeDataset UniqueDataset ZipDataset
data.shuffling: RandomDataset RandomDatasetV2 ShuffleAndRepeatDataset ShuffleAndRepeatDatasetV2
    ShuffleDataset ShuffleDatasetV3
data.sources: ListDataset RangeDataset TensorDataset TensorSliceDataset
diagnostics.debugging: Assert CheckNumerics CheckNumericsV2 Print PrintV2 Timestamp
diagnostics.faults: Delay Error
diagnostics.summaries: AudioSummaryV2 HistogramSummary ImageSummary MergeSummary ScalarSummary
    TensorSummaryV2
images.decoding: DecodeAndCropJpeg DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng
images.files: MatchingFiles ReadFile WriteFile
images.jpeg: EncodeJpeg EncodeJpegVariableQuality ExtractJpegShape
images.png: EncodePng
math.activations: BiasAdd BiasAddGrad BiasAddV1 Elu EluGrad LeakyRelu LeakyReluGrad Relu Relu6
    Relu6Grad ReluGrad Selu SeluGrad Softplus SoftplusGrad Softsign SoftsignGrad
math.arithmetic: Abs AccumulateNV2 Add AddN AddV2 BitwiseAnd BitwiseOr BitwiseXor Ceil ClipByValue
    Div DivNoNan Floor FloorDiv FloorMod Inv Invert LeftShift Maximum Minimum Mod Mul MulNoNan Neg
    NextAfter PopulationCount Pow RealDiv Reciprocal RightShift Rint Round Sign Square
    SquaredDifference Sub TruncateDiv TruncateMod Xdivy
math.casts: Angle Cast Complex ComplexAbs Conj Imag Real
math.counting: Bincount DenseBincount DenseCountSparseOutput HistogramFixedWidth RaggedBincount
    RaggedCountSparseOutput SparseBincount SparseCountSparseOutput
math.einsum: Einsum
math.fourier: BatchFFT BatchFFT2D BatchFFT3D BatchIFFT BatchIFFT2D BatchIFFT3D FFT FFT2D FFT3D IFFT
    IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D RFFT RFFT2D RFFT3D
math.fused: _FusedElementwise
math.linalg: BatchCholesky BatchMatrixDeterminant BatchMatrixInverse BatchMatrixSolve
    BatchMatrixSolveLs BatchMatrixTriangularSolve BatchSelfAdjointEigV2 BatchSvd Cholesky
    LogMatrixDeterminant MatrixDeterminant MatrixInverse MatrixSolve MatrixSolveLs
    MatrixTriangularSolve Qr SelfAdjointEigV2 Svd
math.logic: ApproximateEqual Equal Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual
    LogicalAnd LogicalNot LogicalOr NotEqual Select SelectV2
math.products: BatchMatMul BatchMatMulV2 BatchMatMulV3 Cross MatMul SparseMatMul
math.reductions: All Any ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp EuclideanNorm Max Mean Min
    Prod Sum
math.resampling: ImageProjectiveTransformV2 ImageProjectiveTransformV3 ScaleAndTranslate
math.segments: SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean
    SparseSegmentMeanGrad SparseSegmentMeanGradV2 SparseSegmentMeanWithNumSegments
    SparseSegmentSqrtN SparseSegmentSqrtNGrad SparseSegmentSqrtNGradV2
    SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumGrad SparseSegmentSumGradV2
    SparseSegmentSumWithNumSegments UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd
    UnsortedSegmentSum
math.sequences: Fill LinSpace Range
math.special: BesselI0 BesselI0e BesselI1 BesselI1e Betainc Digamma Erf Erfc Erfinv Igamma Igammac
    Lgamma Ndtri Polygamma Zeta
math.transcendental: Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Exp Expm1 InvGrad Log Log1p
    ReciprocalGrad Rsqrt RsqrtGrad Sigmoid SigmoidGrad Sin Sinh Sqrt SqrtGrad Tan Tanh TanhGrad
    Xlog1py Xlogy
native.region: _NativeRegion
native.scan: _Scan
nn.audio: AudioSpectrogram DecodeWav EncodeWav Mfcc
nn.color: AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV
nn.convolution: Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2
    Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
    DepthwiseConv2dNativeBackpropInput ExtractImagePatches ExtractVolumePatches
nn.ctc: CTCBeamSearchDecoder CTCGreedyDecoder CTCLoss
nn.normalization: BatchNormWithGlobalNormalization FusedBatchNorm FusedBatchNormGrad
    FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2 FusedBatchNormV3 LRN LRNGrad
nn.pooling: AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad Dilation2D MaxPool MaxPool3D MaxPool3DGrad
    MaxPool3DGradGrad MaxPoolGrad MaxPoolGradGrad MaxPoolGradV2 MaxPoolGradWithArgmax MaxPoolV2
    MaxPoolWithArgmax
nn.quantization: FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannel
    FakeQuantWithMinMaxVarsPerChannelGradient QuantizeAndDequantizeV2 QuantizeAndDequantizeV3
    QuantizeAndDequantizeV4 QuantizeAndDequantizeV4Grad
nn.quantized_types: Dequantize QuantizeV2
nn.recurrent: BlockLSTM BlockLSTMV2 GRUBlockCell LSTMBlockCell
nn.resize: CropAndResize ResizeArea ResizeBicubic ResizeBicubicGrad ResizeBilinear
    ResizeBilinearGrad ResizeNearestNeighbor ResizeNearestNeighborGrad
nn.softmax: InTopK InTopKV2 L2Loss LogSoftmax Softmax SoftmaxCrossEntropyWithLogits
    SparseSoftmaxCrossEntropyWithLogits
nn.suppression: CombinedNonMaxSuppression NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3
    NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps
python: PyFunc
sparse.arithmetic: SparseAdd SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul
    SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse SparseSoftmax
    SparseSparseMaximum SparseSparseMinimum SparseTensorDenseAdd SparseTensorDenseMatMul
sparse.edit_distance: EditDistance
sparse.layout: RaggedFillEmptyRowsGrad SparseConcat SparseFillEmptyRows SparseFillEmptyRowsGrad
    SparseReorder SparseReshape SparseSlice SparseSplit SparseToDense
sparse.ragged: RaggedFillEmptyRows RaggedGather RaggedRange RaggedTensorToSparse
    RaggedTensorToTensor
sparse.ragged_variants: RaggedTensorFromVariant RaggedTensorToVariant
sparse.serialization: DeserializeManySparse DeserializeSparse SerializeManySparse SerializeSparse
sparse.sets: DenseToDenseSetOperation DenseToSparseSetOperation SetSize SparseToSparseSetOperation
state.accumulators: AccumulatorApplyGradient AccumulatorNumAccumulated AccumulatorSetGlobalStep
    AccumulatorTakeGradient ConditionalAccumulator ResourceAccumulatorApplyGradient
    ResourceAccumulatorNumAccumulated ResourceAccumulatorSetGlobalStep
    ResourceAccumulatorTakeGradient ResourceConditionalAccumulator SparseAccumulatorApplyGradient
    SparseAccumulatorTakeGradient SparseConditionalAccumulator
state.candidates: AllCandidateSampler ComputeAccidentalHits FixedUnigramCandidateSampler
    LearnedUnigramCandidateSampler LogUniformCandidateSampler ThreadUnsafeUnigramCandidateSampler
    UniformCandidateSampler
state.checkpoint: MergeV2Checkpoints Restore RestoreSlice RestoreV2 SaveV2 ShardedFilename
    ShardedFilespec
state.confinement: _AllowFedPaths _ConfinePath _RefuseFileWrite
state.generators: RngReadAndSkip RngSkip StatefulStandardNormalV2 StatefulTruncatedNormal
    StatefulUniform StatefulUniformFullInt StatefulUniformInt
state.mutexes: ConsumeMutexLock MutexLock MutexV2
state.optimizers: ApplyAdaMax ApplyAdadelta ApplyAdagrad ApplyAdagradDA ApplyAdagradV2 ApplyAdam
    ApplyAddSign ApplyCenteredRMSProp ApplyFtrl ApplyFtrlV2 ApplyGradientDescent ApplyMomentum
    ApplyPowerSign ApplyProximalAdagrad ApplyProximalGradientDescent ApplyRMSProp
    ResourceApplyAdaMax ResourceApplyAdadelta ResourceApplyAdagrad ResourceApplyAdagradDA
    ResourceApplyAdagradV2 ResourceApplyAdam ResourceApplyAdamWithAmsgrad ResourceApplyAddSign
    ResourceApplyCenteredRMSProp ResourceApplyFtrl ResourceApplyFtrlV2 ResourceApplyGradientDescent
    ResourceApplyKerasMomentum ResourceApplyMomentum ResourceApplyPowerSign
    ResourceApplyProximalAdagrad ResourceApplyProximalGradientDescent ResourceApplyRMSProp
    ResourceSparseApplyAdadelta ResourceSparseApplyAdagrad ResourceSparseApplyAdagradDA
    ResourceSparseApplyAdagradV2 ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl
    ResourceSparseApplyFtrlV2 ResourceSparseApplyKerasMomentum ResourceSparseApplyMomentum
    ResourceSparseApplyProximalAdagrad ResourceSparseApplyProximalGradientDescent
    ResourceSparseApplyRMSProp SparseApplyAdadelta SparseApplyAdagrad SparseApplyAdagradDA
    SparseApplyAdagradV2 SparseApplyCenteredRMSProp SparseApplyFtrl SparseApplyFtrlV2
    SparseApplyMomentum SparseApplyProximalAdagrad SparseApplyProximalGradientDescent
    SparseApplyRMSProp
state.queues: FIFOQueue FIFOQueueV2 PaddingFIFOQueue PaddingFIFOQueueV2 PriorityQueue
    PriorityQueueV2 QueueClose QueueCloseV2 QueueDequeue QueueDequeueMany QueueDequeueManyV2
    QueueDequeueUpTo QueueDequeueUpToV2 QueueDequeueV2 QueueEnqueue QueueEnqueueMany
    QueueEnqueueManyV2 QueueEnqueueV2 QueueIsClosed QueueIsClosedV2 QueueSize QueueSizeV2
    RandomShuffleQueue RandomShuffleQueueV2
state.resources: DestroyResourceOp
state.sampling: Multinomial ParameterizedTruncatedNormal RandomGamma RandomPoissonV2 RandomShuffle
    RandomStandardNormal RandomUniform RandomUniformInt StatelessMultinomial StatelessRandomGetAlg
    StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomNormal
    StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformFullInt
    StatelessRandomUniformFullIntV2 StatelessRandomUniformInt StatelessRandomUniformIntV2
    StatelessRandomUniformV2 StatelessShuffle StatelessTruncatedNormal StatelessTruncatedNormalV2
    TruncatedNormal
state.stacks: Stack StackClose StackCloseV2 StackPop StackPopV2 StackPush StackPushV2 StackV2
state.table_files: InitializeTableFromTextFile InitializeTableFromTextFileV2
state.tables: AnonymousHashTable AnonymousMutableDenseHashTable AnonymousMutableHashTable
    AnonymousMutableHashTableOfTensors HashTable HashTableV2 InitializeTable InitializeTableV2
    LookupTableExport LookupTableExportV2 LookupTableFind LookupTableFindV2 LookupTableImport
    LookupTableImportV2 LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2 LookupTableSize
    LookupTableSizeV2 MutableDenseHashTable MutableDenseHashTableV2 MutableHashTable
    MutableHashTableOfTensors MutableHashTableOfTensorsV2 MutableHashTableV2
state.tensor_arrays: TensorArray TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3
    TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3 TensorArrayGather TensorArrayGatherV2
    TensorArrayGatherV3 TensorArrayGradV2 TensorArrayGradV3 TensorArrayGradWithShape TensorArrayPack
    TensorArrayRead TensorArrayReadV2 TensorArrayReadV3 TensorArrayScatter TensorArrayScatterV2
    TensorArrayScatterV3 TensorArraySize TensorArraySizeV2 TensorArraySizeV3 TensorArraySplit
    TensorArraySplitV2 TensorArraySplitV3 TensorArrayUnpack TensorArrayV2 TensorArrayV3
    TensorArrayWrite TensorArrayWriteV2 TensorArrayWriteV3
state.tensor_lists: EmptyTensorList TensorListConcat TensorListConcatLists TensorListConcatV2
    TensorListElementShape TensorListFromTensor TensorListGather TensorListGetItem TensorListLength
    TensorListPopBack TensorListPushBack TensorListPushBackBatch TensorListReserve TensorListResize
    TensorListScatter TensorListScatterIntoExistingList TensorListScatterV2 TensorListSetItem
    TensorListSplit TensorListStack
state.variable_slices: ResourceGather ResourceGatherNd ResourceScatterAdd ResourceScatterDiv
    ResourceScatterMax ResourceScatterMin ResourceScatterMul ResourceScatterNdAdd
    ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub ResourceScatterNdUpdate
    ResourceScatterSub ResourceScatterUpdate ResourceStridedSliceAssign ScatterAdd ScatterDiv
    ScatterMax ScatterMin ScatterMul ScatterNdAdd ScatterNdMax ScatterNdMin ScatterNdSub
    ScatterNdUpdate ScatterSub ScatterUpdate StridedSliceAssign
state.variables: Assign AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp AssignVariableOp
    CountUpTo DestroyTemporaryVariable DisableCopyOnRead IsVariableInitialized ReadVariableOp
    RefSelect ResourceCountUpTo TemporaryVariable VarHandleOp VarIsInitializedOp Variable
    VariableShape VariableV2 _AliasedValue
state.variants: FakeParam OptionalFromValue OptionalGetValue OptionalHasValue OptionalNone ToBool
structure: BatchFunction Case Const ControlTrigger DebugGradientIdentity DeviceIndex Enter Exit For
    GuaranteeConst HostConst Identity IdentityN If LoopCond Merge NextIteration NoOp PartitionedCall
    Placeholder PlaceholderV2 PlaceholderWithDefault PreventGradient RefEnter RefExit RefIdentity
    RefMerge RefNextIteration RefSwitch Snapshot StatefulPartitionedCall StatelessCase StatelessIf
    StatelessWhile StopGradient Switch While _Arg _Recv _Send _SwitchN
text.crossing: RaggedCross SparseCross SparseCrossHashed SparseCrossV2
text.decoding: DecodeBase64 DecodeCSV DecodePaddedRaw DecodeRaw EncodeBase64 ParseTensor
    SerializeTensor StringToNumber
text.example_parsing: ParseExample ParseExampleV2 ParseSequenceExample ParseSequenceExampleV2
    ParseSingleExample ParseSingleSequenceExample
text.formatting: AsString StringFormat
text.hashing: Fingerprint StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
text.regex: RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace
text.strings: ReduceJoin StringJoin StringLength StringLower StringNGrams StringSplit StringSplitV2
    StringStrip StringUpper Substr UnsortedSegmentJoin
text.unicode: UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode UnicodeScript UnicodeTranscode
"""
