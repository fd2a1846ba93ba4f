import torch
from torch import nn


def make_conv_bn(in_channels, out_channels, kernel, stride):
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class Residual(nn.Module):
    def __init__(self, in_channels, out_channels, stride):
        super().__init__()
        self.first = make_conv_bn(in_channels, out_channels, 3, stride)
        self.second = make_conv_bn(out_channels, out_channels, 3, 1)
        self.shortcut = nn.Identity()
        if stride != 1:
            self.shortcut = make_conv_bn(in_channels, out_channels, 1, stride)

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def make_stage(in_channels, out_channels, stride):
    first = Residual(in_channels, out_channels, stride)
    return nn.Sequential(first, Residual(out_channels, out_channels, 1))


class ResNet18(nn.Module):
    def __init__(self, classes=1000):
        super().__init__()
        self.stem = make_conv_bn(3, 64, 7, 2)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.stage1 = make_stage(64, 64, 1)
        self.stage2 = make_stage(64, 128, 2)
        self.stage3 = make_stage(128, 256, 2)
        self.stage4 = make_stage(256, 512, 2)
        self.fc = nn.Linear(512, classes)

    def forward(self, x):
        x = self.pool(self.stem(x).relu())
        x = self.stage4(self.stage3(self.stage2(self.stage1(x))))
        return self.fc(x.mean(dim=(2, 3)))


model = ResNet18()
model(torch.randn(1, 3, 224, 224))
