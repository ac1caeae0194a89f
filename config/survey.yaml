# The survey of docs/survey.md: 30 sets of vectors on 1,296 photographs of SET cards.
# About an hour on 2 cores. The report sets any model that you add beside the published table.
run:
  datasets: [cards]
  models:
    [resnet18, resnet50, vit-b16, dinov2-s, clip-b32, siglip-b16, siglip2-b16, random-b32, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
    - {probe: adam, scoring: paper}
    - {probe: text, scoring: held_out}
  experiments: []
models:
  resnet18: {layers: [2, 3, 4]}
  resnet50: {layers: [2, 3, 4]}
  vit-b16: {layers: [3, 6, 9]}
  dinov2-s: {layers: [3, 6, 9]}
  clip-b32: {layers: [3, 6, 9]}
  siglip-b16: {layers: [3, 6, 9]}
  siglip2-b16: {layers: [3, 6, 9]}
datasets:
  cards:
    keep:
      board: [
        "20170311_133146_1", "20170311_133801_0", "20170311_133816_0", "20170312_100539_2",
        "20170312_170133_0", "20170313_092217_1", "20170313_092344_2", "20170313_092952_0",
        "20170313_134939_1", "20170313_135305_2", "20170314_142240_1", "20170314_142514_0",
        "20170315_091321_1", "20170315_091602_1", "20170315_091627_2", "20170315_091805_0",
        "20170315_135901_0", "20170315_140012_1", "20170317_092606_2", "20170317_092609_2",
        "20170317_203209_2", "20170318_102113_1", "20170318_102158_0", "20170318_102204_0",
        "20170318_150856_2", "DSC_4874_1", "DSC_4879_1", "DSC_4904_1", "DSC_4945_2", "DSC_4952_0",
        "DSC_4955_1", "DSC_4957_1", "DSC_4964_2", "DSC_4972_1", "DSC_4973_1", "DSC_5003_0",
        "DSC_5022_1", "DSC_5026_2", "DSC_5032_0", "DSC_5043_2", "DSC_5046_0", "DSC_5066_0",
        "DSC_5078_0", "DSC_5080_2", "DSC_5082_2", "DSC_5092_2", "DSC_5097_0", "DSC_5105_2"
      ]
