<?xml version="1.0"?>
<ruleset name="hookline">
    <file>.</file>
    <rule ref="PSR12">
        <!-- The receiver is one file, so that it can be copied into a project. -->
        <exclude name="PSR1.Classes.ClassDeclaration.MultipleClasses"/>
    </rule>
</ruleset>
